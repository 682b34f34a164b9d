"""Reads which package indexes a project names for itself, and decides whether ours can stand in for them."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from swe_flywheel.environments.files.config_files import dig, read_toml
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content

_PUBLIC_MIRROR = re.compile(r"https?://(([\w.-]+\.)?mirrors?\.[\w.-]+|[\w.-]+\.(python\.org|edu\.cn))(/.*)?", re.I)
"""With no login: a host that calls itself a mirror, the public index's old one, or a Chinese university's."""
_INDEX_OPTION = re.compile(r"^\s*(?:-\S.*?\s)??(?:--no-index\b|(?:-i|--index-url)[\s=]*['\"]?([^\s'\"]+))", re.M)
"""pip's options that replace the default index. The group is the URL, which `--no-index` leaves empty."""


def is_available(url: str, indexes: Collection[str] = ()) -> bool:
    """Tell whether a URL is the public index, a mirror of it, or at the host of one of the configured `indexes`."""
    return _host(url) in map(_host, [PYPI_SIMPLE_ENDPOINT, *indexes]) or bool(_PUBLIC_MIRROR.fullmatch(url))


def named_indexes(project: Tree) -> dict[str, str]:
    """Return the URL of each index that a dependency of uv, Poetry or Pipenv can name, by its name in lower case."""
    tool = dig(read_toml(content(project, "pyproject.toml")), "tool")
    pipfile = read_toml(content(project, "Pipfile"))
    tables = _tables(dig(tool, "uv").get("index"), dig(tool, "poetry").get("source"), pipfile.get("source"))
    return {"pypi": PYPI_SIMPLE_ENDPOINT} | {str(index.get("name")).lower(): _url(index) for index in tables}


def list_replaces_default(lines: Iterable[object], indexes: Collection[str]) -> bool:
    """Tell whether pip's options in a list of requirements leave it no default index that is available."""
    without_comments = "\n".join(str(line).partition(" #")[0] for line in lines)
    return not all(is_available(url, indexes) for url in _INDEX_OPTION.findall(without_comments))


def project_replaces_default(project: Tree, indexes: Collection[str]) -> bool:
    """Tell whether the settings of uv, Poetry, PDM or Pipenv leave a project no default index that is available."""
    tool = dig(read_toml(content(project, "pyproject.toml")), "tool")
    defaults_by_tool = [
        _uv_defaults(dig(tool, "uv")),
        _uv_defaults(read_toml(content(project, "uv.toml"))),
        _poetry_defaults(_tables(dig(tool, "poetry").get("source"))),
        [_url(index) for index in _tables(dig(tool, "pdm").get("source")) if index.get("name") == "pypi"],
        [_url(index) for index in _tables(read_toml(content(project, "Pipfile")).get("source"))],
    ]
    return any(urls and not any(is_available(url, indexes) for url in urls) for urls in defaults_by_tool)


def _uv_defaults(settings: dict[str, Any]) -> list[str]:
    """Return the URLs that replace uv's default index. An empty URL stands for `no-index`."""
    tables = settings, dig(settings, "pip")
    if any(table.get("no-index") for table in tables):
        return [""]
    marked_default = [_url(index) for index in _tables(settings.get("index")) if index.get("default")]
    return marked_default or [str(table["index-url"]) for table in tables if "index-url" in table]


def _poetry_defaults(sources: list[dict[str, Any]]) -> list[str]:
    """Return the URLs that Poetry searches, if a primary source has turned its default index off."""
    priorities = [source.get("priority", "secondary" if source.get("secondary") else "primary") for source in sources]
    if "primary" not in priorities and "default" not in priorities:
        return []
    return [_url(source) for source, priority in zip(sources, priorities, strict=True) if priority != "explicit"]


def _tables(*values: object) -> list[dict[str, Any]]:
    """Return the tables in those of the values that are TOML arrays."""
    return [dig(table) for value in values if isinstance(value, list) for table in value]


def _url(index: dict[str, Any]) -> str:
    return str(index.get("url", PYPI_SIMPLE_ENDPOINT))


def _host(url: str) -> str:
    """Return a URL's host, with its port unless that is 80 or 443."""
    return re.sub(r"^\w+://([^/]*@)?|(:(80|443))?(/.*|$)", "", url).lower()
