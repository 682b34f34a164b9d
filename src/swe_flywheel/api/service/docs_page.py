"""Renders the service's OpenAPI document as one HTML page, with no script and nothing to fetch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["json"] = json.dumps  # Unlike `tojson`, it gives plain text, which is then escaped.


def render_docs_page(openapi: Mapping[str, Any]) -> str:
    """Return the page that describes every route and body."""
    return _TEMPLATES.get_template("docs_page.html.jinja").render(openapi=openapi)
