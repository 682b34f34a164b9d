"""Which names a project means to take from a package index, and which it has from elsewhere. Pure.

On a public index, a name that the project does not take from there may be a stranger's.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from packaging.utils import canonicalize_name

from swe_flywheel.environments.analysis.syntax import nodes
from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree, content, subtree
from swe_flywheel.environments.requirements.declared import parsed, requirement_lists
from swe_flywheel.environments.requirements.indexes import (
    is_available,
    list_replaces_default,
    named_indexes,
    project_replaces_default,
)
from swe_flywheel.environments.requirements.known_packages import WELL_KNOWN

_PLACES = {"path", "file", "git", "url", "workspace"}
_SCRIPTS = re.compile(r"\.github/workflows/.+|\.(travis|gitlab-ci)\.yml|\.circleci/config\.yml|Makefile")
_OTHER_INDEX = re.compile(r"\s(-i|-f|--(extra-)?index(-url)?|--find-links|--no-index)\b")
_REQUIREMENTS = re.compile(r"require|deps|dependencies|extras", re.I)


def own_name(project: Tree) -> str | None:
    """The name of the project at the top of this tree."""
    pyproject = read_toml(content(project, "pyproject.toml"))
    tables = dig(pyproject, "project"), dig(pyproject, "tool", "poetry"), dig(_setup_cfg(project), "metadata")
    calls = [n for n in _setup_py(project) if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("setup")]
    given = [word.value for call in calls for word in call.keywords if word.arg == "name"]
    names = [*(table.get("name") for table in tables), *(n.value for n in given if isinstance(n, ast.Constant))]
    return next((canonicalize_name(name) for name in names if isinstance(name, str)), None)


def declared_names(project: Tree) -> set[str]:
    """Every package that it names anywhere, for any purpose, unless with a URL."""
    return _names([*(line for _, lines in requirement_lists(project) for line in lines), *_other_lines(project)])


def off_index_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Names that must not come from the `indexes`: the `projects`' own, and those that they have from elsewhere.

    A well-known package is itself on any index, even where the project prefers a fork.
    """
    parts = [subtree(tree, folder) for folder in {"", *projects}]
    elsewhere = {canonicalize_name(name) for part in parts for name in _from_elsewhere(part, indexes)}
    return (elsewhere - WELL_KNOWN).union(filter(None, map(own_name, parts)))


def private_index_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Names that are not well known, in a list or a project whose default index is none that we have.

    They are not asked for. Most are public all the same, so one may still come as another package's dependency.
    """
    found, at_top = set[str](), project_replaces_default(tree, indexes)
    for part in (subtree(tree, folder) for folder in {"", *projects}):
        if at_top or project_replaces_default(part, indexes):
            pinned = [name for name, entry in _entries(part) if dig(entry).keys() & {"index", "source"}]
            found |= declared_names(part) - _names([*pinned, *_locked_as_public(part)])
        for lines in (list(lines) for _, lines in requirement_lists(part)):
            found |= _names(lines) if list_replaces_default(lines, indexes) else set()
    return found - WELL_KNOWN


def barred_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """All that the `indexes` are not asked for, unless the recipe names them."""
    return off_index_names(tree, projects, indexes) | private_index_names(tree, projects, indexes)


def _names(lines: Iterable[Any]) -> set[str]:
    return {canonicalize_name(requirement.name) for requirement in parsed(lines)}


def _other_lines(project: Tree) -> Iterator[Any]:
    """What `requirement_lists` leaves to the build, or passes over as of no use to tests."""
    pyproject = read_toml(content(project, "pyproject.toml"))
    flit = dig(pyproject, "tool", "flit", "metadata").get("requires")
    for listed in (dig(pyproject, "project").get("dependencies"), dig(pyproject, "build-system").get("requires"), flit):
        yield from listed if isinstance(listed, list) else ()
    for key in ("install_requires", "setup_requires"):
        yield from dig(_setup_cfg(project), "options").get(key, "").splitlines()
    for node in _setup_py(project):
        if isinstance(node, ast.keyword | ast.Assign):
            title = node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])
            yield from _listed_strings(node.value) if _REQUIREMENTS.search(title or "") else ()
    yield from (name for name, _ in _entries(project))
    yield from _locked_as_public(project, ("uv.lock", "poetry.lock", "pdm.lock"))
    for path in filter(_SCRIPTS.fullmatch, project):
        for words in re.findall(r"pip3? install( [^\n#;&|]+)", content(project, path).decode(errors="replace")):
            names = re.sub(r"\s(-[rcet]|--(requirement|constraint|editable|target))\s+\S+|['\"]", "", words)
            yield from () if _OTHER_INDEX.search(words) else names.split()


def _locked_as_public(project: Tree, locks: Iterable[str] = ("uv.lock", "poetry.lock")) -> Iterator[Any]:
    """The names that these locks give no other origin. PDM's tells no package's index."""
    for lock in locks:
        packages = read_toml(content(project, lock)).get("package")
        for package in map(dig, packages if isinstance(packages, list) else ()):
            origin = {**package, **dig(package, "source")}
            if is_available(origin.get("registry")) or not origin.keys() & {*_PLACES, "source"}:
                yield package.get("name", "")


def _listed_strings(value: ast.expr) -> Iterator[Any]:
    lists = [node for node in ast.walk(value) if isinstance(node, ast.List | ast.Tuple)]
    return (item.value for node in lists for item in node.elts if isinstance(item, ast.Constant))


def _entries(project: Tree) -> Iterator[tuple[str, Any]]:
    """Each name in the tables of Poetry, Pipenv and uv, with what is said of its origin."""
    tool, pipfile = dig(read_toml(content(project, "pyproject.toml")), "tool"), read_toml(content(project, "Pipfile"))
    poetry = dig(tool, "poetry")
    tables = [dig(group, "dependencies") for group in (poetry, *dig(poetry, "group").values())]
    tables += dig(poetry, "dev-dependencies"), dig(tool, "uv", "sources")
    tables += dig(pipfile, "packages"), dig(pipfile, "dev-packages")
    for name, entries in (item for table in tables for item in table.items() if item[0] != "python"):
        yield from ((name, entry) for entry in (entries if isinstance(entries, list) else [entries]))


def _from_elsewhere(project: Tree, indexes: Collection[str]) -> Iterator[str]:
    """Those that come from a folder, a URL, or a named index that we do not have."""
    named = named_indexes(project)
    for name, entry in _entries(project):
        index = dig(entry).get("index", dig(entry).get("source"))
        if dig(entry).keys() & _PLACES or (index and not is_available(named.get(str(index).lower()), indexes)):
            yield name
    yield from _named_by_url(line for _, lines in requirement_lists(project) for line in lines)


def _named_by_url(lines: Iterable[Any]) -> Iterator[str]:
    for line in lines:
        if found := re.search(r"[#&]egg=([\w.-]+)|^\s*(?:-e\s+)?(\w[\w.-]*)\s*(?:\[.*\])?\s*@", str(line)):
            yield found[1] or found[2]


def _setup_cfg(project: Tree) -> dict[str, dict[str, str]]:
    return read_ini(content(project, "setup.cfg"))


def _setup_py(project: Tree) -> Iterable[ast.AST]:
    return nodes(content(project, "setup.py"))
