"""An OpenAPI document as one HTML page, with no script and nothing to fetch. Pure."""

import json
from collections.abc import Iterator
from html import escape
from typing import Any

Json = dict[str, Any]
_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h3 { font-family: ui-monospace, monospace; margin: 2rem 0 0 }
table { border-collapse: collapse; width: 100% }
td, th { text-align: left; vertical-align: top; padding: .25rem 1rem .25rem 0; border-top: 1px solid #8884 }
"""


def page_for(document: Json) -> str:
    info = document["info"]
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(info["title"])}</title>',
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>',
        f"<h1>{escape(info['title'])} {escape(info['version'])}</h1><p>{escape(info['description'])}</p>",
        '<p>To generate a client, use <a href="openapi.json">openapi.json</a>.</p><h2>Routes</h2>',
    ]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parts += _operation(f"{method.upper()} {path}", operation)
    parts.append("<h2>Bodies</h2>")
    for name, schema in document["components"]["schemas"].items():
        parts.append(f'<h3 id="{escape(name)}">{escape(name)}</h3><p>{escape(schema.get("description", ""))}</p>')
        parts.append(_table(schema["properties"], schema.get("required", [])))
    return "\n".join([*parts, "</html>"])


def _operation(title: str, operation: Json) -> Iterator[str]:
    yield f"<h3>{escape(title)}</h3><p>{escape(operation['description'])}</p>"
    if asked := [one for one in operation.get("parameters", []) if one["in"] == "query"]:
        yield _table({one["name"]: one["schema"] for one in asked}, [one["name"] for one in asked if one["required"]])
    bodies = {"Takes": operation.get("requestBody", {})}
    bodies |= {f"{status} gives": answer for status, answer in operation["responses"].items()}
    schemas = {verb: one["content"]["application/json"]["schema"] for verb, one in bodies.items() if "content" in one}
    yield f"<p>{' '.join(f'{escape(verb)} {_type(schema)}.' for verb, schema in schemas.items())}</p>"


def _table(fields: Json, required: list[str]) -> str:
    rows = ["<tr><th>field<th>type<th>default<th>meaning"]
    for name, schema in fields.items():
        default = "required" if name in required else json.dumps(schema.get("default"))
        cells = f"<code>{escape(name)}</code>", _type(schema), escape(default), escape(schema.get("description", ""))
        rows.append("<tr><td>" + "<td>".join(cells))
    return f"<table>{''.join(rows)}</table>"


def _type(schema: Json) -> str:
    if name := escape(schema.get("$ref", "").rpartition("/")[2]):
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return escape(" or ".join(map(json.dumps, schema.get("enum", []))) or schema.get("type", "any"))
