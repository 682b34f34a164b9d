"""Reads which package indexes a project names for itself, and decides whether ours can stand in for them."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from swe_flywheel.environments.files.config_files import dig, read_toml
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.requirements.declared import install_scripts, requirement_lists
from swe_flywheel.infra.text import without_credentials

NO_INDEX = "--no-index"
"""Stands for the index of a project that turns the default one off."""
LOCKS_WITH_INDEXES = ("uv.lock", "poetry.lock")
"""PDM's lock is not among them, since it does not say which index a package came from."""

_PUBLIC_MIRROR = re.compile(r"https?://(([\w.-]+\.)?mirrors?\.[\w.-]+|[\w.-]+\.(python\.org|edu\.cn))(/.*)?", re.I)
"""With no login: a host that calls itself a mirror, the public index's old one, or a Chinese university's."""
_OTHER_PUBLIC_INDEX = re.compile(
    r"""https?://(
        ([\w.-]+\.)?(
            pypi\.org | pytorch\.org | pyg\.org | dgl\.ai | vllm\.ai | flashinfer\.ai | openmmlab\.com | piwheels\.org
            | paddlepaddle\.org\.cn | wxpython\.org | qt\.io | rackcdn\.com | fbaipublicfiles\.com
            | (?<!pages\.)github\.io
        )
        | (pypi|pypi\.ngc|developer\.download)\.nvidia\.com
        | pypi\.anaconda\.org/(?!t/)[\w-]+  # A private channel has a token after /t/.
        | pypi\.fury\.io/[\w-]*nightl[\w-]*
        | storage\.googleapis\.com/(jax|libtpu)-[\w-]+
    )(/.*)?""",
    re.I | re.X,
)
"""With no login: where open projects publish their nightly builds, and those for particular hardware."""
_URL = r"""[\s=]*['"]?((?:\$\{\{.*?\}\}|[^\s'"])+)"""
_REPLACING_OPTION = re.compile(rf"(?:^|\s)(?:-i|--index-url|--default-index){_URL}", re.M)
_ADDING_OPTION = re.compile(rf"(?:^|\s)(?:-f|--find-links|--extra-index-url|--index(?=[\s=])){_URL}", re.M)
_INDEX_SETTING = re.compile(
    r"(?:\b(?:PIP|UV)_(?:(?:EXTRA_)?INDEX(?:_URL)?|DEFAULT_INDEX|FIND_LINKS)\b|(?<![\w-])(?:extra-)?index[-_]url\b)"
    rf"""['"]?[ \t]*[:= ]{_URL}"""
)
"""An index in a variable of pip's or uv's, or in pip's configuration."""
_INSTALL_COMMAND = re.compile(r"\b(?:pip3? +(?:install|wheel|download)|pip[ -]compile|uv +(?:sync|add))( [^\n;&|]+)")
_SETTINGS_FILES = ("pip.conf", "pip.ini", ".pip/pip.conf", "tox.ini", "setup.cfg")


def is_available(url: str, indexes: Collection[str] = ()) -> bool:
    """Tell whether a URL is the public index, a mirror of it, or one of the configured `indexes`.

    One host may serve several teams' indexes, so the paths must agree too, as far as variables leave them known.
    """
    if _PUBLIC_MIRROR.fullmatch(url) or _address(url).partition("/")[0] == _address(PYPI_SIMPLE_ENDPOINT):
        return True
    known_part, variable, _ = _address(url).partition("$")
    if variable:
        return any(_address(index).startswith(known_part) for index in indexes if not is_available(index))
    return known_part in map(_address, indexes)


def private_indexes(project: Tree, indexes: Collection[str]) -> set[str]:
    """Return the indexes that a project searches and that are neither among our `indexes` nor known to be public.

    It makes no difference whether one is added to the default index or replaces it: any name may be meant for it.
    """
    urls = {*_in_tool_settings(project), *_in_locks(project), *_in_scripts(project)}
    for _, lines in requirement_lists(project):
        options = _as_text(lines)
        urls.update(_REPLACING_OPTION.findall(options), _ADDING_OPTION.findall(options))
        urls.update({NO_INDEX}.intersection(options.split()))
    lacking = (url for url in urls if not is_available(url, indexes))
    return {without_credentials(url) for url in lacking if not _OTHER_PUBLIC_INDEX.fullmatch(url)}


def named_indexes(project: Tree) -> dict[str, str]:
    """Return the URL of each index that a dependency of uv, Poetry or Pipenv can name, by its name in lower case."""
    named = {str(index.get("name")).lower(): _url(index) for index in _index_tables(project)}
    return {"pypi": PYPI_SIMPLE_ENDPOINT} | named


def takes_from_another_public_index(lines: Iterable[object], indexes: Collection[str]) -> bool:
    """Tell whether a list of requirements replaces the default index with a public one that we do not have."""
    urls = _REPLACING_OPTION.findall(_as_text(lines))
    return any(_OTHER_PUBLIC_INDEX.fullmatch(url) and not is_available(url, indexes) for url in urls)


def _as_text(lines: Iterable[object]) -> str:
    """Join a list of requirements, without its comments."""
    return "\n".join(re.split(r"(?:^|\s)#", str(line))[0] for line in lines)


def _in_tool_settings(project: Tree) -> Iterator[str]:
    """Yield what uv, Poetry, PDM and Pipenv search. An explicit index serves only the packages that name it."""
    for index in _index_tables(project):
        if not (index.get("explicit") or index.get("priority") == "explicit") or index.get("default"):
            yield _url(index)
    for settings in _uv_settings(project):
        for table in (settings, dig(settings, "pip")):
            if table.get("no-index"):
                yield NO_INDEX
            for value in map(table.get, ("index-url", "extra-index-url", "find-links")):
                yield from map(str, value if isinstance(value, list) else filter(None, [value]))


def _in_locks(project: Tree) -> Iterator[str]:
    """Yield the indexes in lock files. A lock shows even those that only a developer's own settings name."""
    for lock in LOCKS_WITH_INDEXES:
        for package in _tables(read_toml(content(project, lock)).get("package")):
            source = dig(package, "source")
            if url := source.get("url") if source.get("type") == "legacy" else source.get("registry"):
                yield str(url)


def _in_scripts(project: Tree) -> Iterator[str]:
    """Yield the indexes in install commands, variables and pip's configuration. A folder there holds a fresh build."""
    settings = [content(project, path).decode(errors="replace") for path in _SETTINGS_FILES]
    for script in (*install_scripts(project), *settings):
        text = _as_text(script.splitlines())
        commands = "\n".join(_INSTALL_COMMAND.findall(text))
        options = [*_REPLACING_OPTION.findall(commands), *_ADDING_OPTION.findall(commands)]
        for url in (*options, *_INDEX_SETTING.findall(text)):
            if "://" in url or _is_secret_variable(url):
                yield url


def _is_secret_variable(word: str) -> bool:
    """Tell whether a word is a variable that may hold a private index. One for a folder is seldom named so."""
    return bool(re.match(r"(\$|\{env:).*(index|pypi|secret|url)", word, re.I))


def _uv_settings(project: Tree) -> list[dict[str, Any]]:
    return [dig(read_toml(content(project, "pyproject.toml")), "tool", "uv"), read_toml(content(project, "uv.toml"))]


def _index_tables(project: Tree) -> list[dict[str, Any]]:
    """Return the table of each index that the settings of uv, Poetry, PDM and Pipenv describe."""
    tool = dig(read_toml(content(project, "pyproject.toml")), "tool")
    with_sources = dig(tool, "poetry"), dig(tool, "pdm"), read_toml(content(project, "Pipfile"))
    return _tables(*(uv.get("index") for uv in _uv_settings(project)), *(tool.get("source") for tool in with_sources))


def _tables(*values: object) -> list[dict[str, Any]]:
    """Return the tables in those of the values that are TOML arrays."""
    return [dig(table) for value in values if isinstance(value, list) for table in value]


def _url(index: dict[str, Any]) -> str:
    return str(index.get("url", PYPI_SIMPLE_ENDPOINT))


def _address(url: str) -> str:
    """Return a URL without what two spellings of one index may differ in: scheme, login, default port and `/simple`."""
    bare = re.sub(r"^\w+://([^/]*@)?|:(80|443)(?=/|$)|(/\+?simple)?/*$", "", url.replace("{env:", "${"))
    return bare.lower()
