"""The package indexes that a project names for itself, and whether ours can stand in for them. Pure."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from swe_flywheel.environments.files.config_files import dig, read_toml
from swe_flywheel.environments.files.trees import Tree, content

_PUBLIC_MIRROR = re.compile(r"https?://(([\w.-]+\.)?mirrors?\.[\w.-]+|[\w.-]+\.(python\.org|edu\.cn))(/.*)?", re.I)
"""With no login: a host that calls itself a mirror, the public index's old one, or a Chinese university's."""
_INDEX_OPTION = re.compile(r"^\s*(?:-\S.*?\s)??(?:--no-index\b|(?:-i|--index-url)[\s=]*['\"]?([^\s'\"]+))", re.M)


def is_available(url: object, indexes: Collection[str] = ()) -> bool:
    """Whether it is the public index, a mirror of it, or at the host of one of the configured `indexes`."""
    return _host(url) in map(_host, [PYPI_SIMPLE_ENDPOINT, *indexes]) or bool(_PUBLIC_MIRROR.fullmatch(str(url)))


def named_indexes(project: Tree) -> dict[str, object]:
    """The URL of each index that an entry of uv, Poetry or Pipenv can name, by its name in lower case."""
    tool, pipfile = dig(read_toml(content(project, "pyproject.toml")), "tool"), read_toml(content(project, "Pipfile"))
    listed = _tables(dig(tool, "uv").get("index"), dig(tool, "poetry").get("source"), pipfile.get("source"))
    return {"pypi": PYPI_SIMPLE_ENDPOINT} | {str(index.get("name")).lower(): _url(index) for index in listed}


def list_replaces_default(lines: Iterable[Any], indexes: Collection[str]) -> bool:
    """Whether pip's options in a list of requirements leave it no default index that is available."""
    urls = _INDEX_OPTION.findall("\n".join(str(line).partition(" #")[0] for line in lines))
    return not all(is_available(url, indexes) for url in urls)


def project_replaces_default(project: Tree, indexes: Collection[str]) -> bool:
    """Whether the settings of uv, Poetry, PDM or Pipenv leave it no default index that is available."""
    tool = dig(read_toml(content(project, "pyproject.toml")), "tool")
    defaults = [
        _uv_defaults(dig(tool, "uv")),
        _uv_defaults(read_toml(content(project, "uv.toml"))),
        _poetry_defaults(_tables(dig(tool, "poetry").get("source"))),
        [_url(index) for index in _tables(dig(tool, "pdm").get("source")) if index.get("name") == "pypi"],
        list(map(_url, _tables(read_toml(content(project, "Pipfile")).get("source")))),
    ]
    return any(urls and not any(is_available(url, indexes) for url in urls) for urls in defaults)


def _uv_defaults(settings: dict[str, Any]) -> list[object]:
    tables = settings, dig(settings, "pip")
    if any(table.get("no-index") for table in tables):
        return [""]
    marked = [_url(index) for index in _tables(settings.get("index")) if index.get("default")]
    return marked or [table["index-url"] for table in tables if "index-url" in table]


def _poetry_defaults(sources: list[dict[str, Any]]) -> list[object]:
    """A primary source turns the public index off, unless that is listed too."""
    priorities = [source.get("priority", "secondary" if source.get("secondary") else "primary") for source in sources]
    searched = [_url(source) for source, priority in zip(sources, priorities, strict=True) if priority != "explicit"]
    return searched if "primary" in priorities or "default" in priorities else []


def _tables(*lists: object) -> list[dict[str, Any]]:
    return [dig(table) for listed in lists if isinstance(listed, list) for table in listed]


def _url(index: dict[str, Any]) -> object:
    return index.get("url", PYPI_SIMPLE_ENDPOINT)


def _host(url: object) -> str:
    """With its port, unless that is a scheme's own."""
    return re.sub(r"^\w+://([^/]*@)?|(:(80|443))?(/.*|$)", "", str(url)).lower()
