"""Decides which names a project means to take from a package index, and which it has from elsewhere.

On a public index, a name that the project does not take from there may be a stranger's. All names are returned in
their canonical form.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from packaging.utils import canonicalize_name

from swe_flywheel.environments.analysis.syntax import nodes
from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree, subtree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.requirements.declared import parse_requirements, requirement_lists
from swe_flywheel.environments.requirements.indexes import (
    is_available,
    list_replaces_default,
    named_indexes,
    project_replaces_default,
)
from swe_flywheel.environments.requirements.known_packages import WELL_KNOWN

_ORIGIN_KEYS = {"path", "file", "git", "url", "workspace"}
"""A dependency whose table has one of these keys does not come from an index."""
_CI_SCRIPT = re.compile(r"\.github/workflows/.+|\.(travis|gitlab-ci)\.yml|\.circleci/config\.yml|Makefile")
_OTHER_INDEX_OPTION = re.compile(r"\s(-i|-f|--(extra-)?index(-url)?|--find-links|--no-index)\b")
_PATH_OPTION_OR_QUOTE = re.compile(r"\s(-[rcet]|--(requirement|constraint|editable|target))\s+\S+|['\"]")
_REQUIREMENTS_TITLE = re.compile(r"require|deps|dependencies|extras", re.I)
_NAME_WITH_URL = re.compile(r"[#&]egg=([\w.-]+)|^\s*(?:-e\s+)?(\w[\w.-]*)\s*(?:\[.*\])?\s*@")
_LOCKS_WITH_INDEXES = ("uv.lock", "poetry.lock")
"""PDM's lock is not among them, since it does not say which index a package came from."""


def project_name_of(project: Tree) -> str | None:
    """Return the name of the project at the top of this tree, if its packaging files give one."""
    pyproject = read_toml(content(project, "pyproject.toml"))
    setup_cfg = read_ini(content(project, "setup.cfg"))
    tables = dig(pyproject, "project"), dig(pyproject, "tool", "poetry"), dig(setup_cfg, "metadata")
    names = [table.get("name") for table in tables]
    for node in nodes(content(project, "setup.py")):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            values = [keyword.value for keyword in node.keywords if keyword.arg == "name"]
            names += [value.value for value in values if isinstance(value, ast.Constant)]
    return next((canonicalize_name(name) for name in names if isinstance(name, str)), None)


def declared_names(project: Tree) -> set[str]:
    """Return every package that the project names anywhere, for any purpose, unless with a URL."""
    return _names_in([*_listed_lines(project), *_other_declarations(project)])


def off_index_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Return the names that must not come from our `indexes`: the projects' own, and those they have from elsewhere.

    `projects` are the folders of the tree's nested projects. A well-known package is itself on any index, even where
    the project prefers a fork.
    """
    subtrees = _project_trees(tree, projects)
    from_elsewhere = {canonicalize_name(name) for project in subtrees for name in _from_elsewhere(project, indexes)}
    return (from_elsewhere - WELL_KNOWN).union(filter(None, map(project_name_of, subtrees)))


def private_index_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Return the names that are not well known, in a list or a project whose default index is none that we have.

    They are not asked for. Most are public all the same, so one may still come as another package's dependency.
    """
    names: set[str] = set()
    applies_to_all = project_replaces_default(tree, indexes)
    for project in _project_trees(tree, projects):
        if applies_to_all or project_replaces_default(project, indexes):
            with_named_index = [name for name, entry in _tool_entries(project) if entry.keys() & {"index", "source"}]
            public = _locked_as_public(project, _LOCKS_WITH_INDEXES)
            names |= declared_names(project) - _names_in([*with_named_index, *public])
        for _, lines in requirement_lists(project):
            if list_replaces_default(lines, indexes):
                names |= _names_in(lines)
    return names - WELL_KNOWN


def barred_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Return all the names that our `indexes` are not asked for, unless the recipe names them."""
    return off_index_names(tree, projects, indexes) | private_index_names(tree, projects, indexes)


def _project_trees(tree: Tree, projects: Collection[str]) -> list[Tree]:
    return [subtree(tree, folder) for folder in {"", *projects}]


def _names_in(lines: Iterable[object]) -> set[str]:
    return {canonicalize_name(requirement.name) for requirement in parse_requirements(lines)}


def _listed_lines(project: Tree) -> Iterator[object]:
    return (line for _, lines in requirement_lists(project) for line in lines)


def _other_declarations(project: Tree) -> Iterator[object]:
    """Yield the requirements that `requirement_lists` leaves to the build, or passes over as of no use to tests."""
    pyproject = read_toml(content(project, "pyproject.toml"))
    for value in (
        dig(pyproject, "project").get("dependencies"),
        dig(pyproject, "build-system").get("requires"),
        dig(pyproject, "tool", "flit", "metadata").get("requires"),
    ):
        if isinstance(value, list):
            yield from value
    options = dig(read_ini(content(project, "setup.cfg")), "options")
    for key in ("install_requires", "setup_requires"):
        yield from options.get(key, "").splitlines()
    yield from _setup_py_requirements(project)
    yield from (name for name, _ in _tool_entries(project))
    yield from _locked_as_public(project, (*_LOCKS_WITH_INDEXES, "pdm.lock"))
    yield from _installed_by_scripts(project)


def _setup_py_requirements(project: Tree) -> Iterator[object]:
    """Yield the constants in every list of `setup.py` that lies under a name like `install_requires`."""
    for node in nodes(content(project, "setup.py")):
        if not isinstance(node, ast.keyword | ast.Assign):
            continue
        title = node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])
        if _REQUIREMENTS_TITLE.search(title or ""):
            lists = [part for part in ast.walk(node.value) if isinstance(part, ast.List | ast.Tuple)]
            yield from (item.value for listed in lists for item in listed.elts if isinstance(item, ast.Constant))


def _installed_by_scripts(project: Tree) -> Iterator[str]:
    """Yield what CI and the Makefile give to `pip install`, except in commands that name another index."""
    for path in filter(_CI_SCRIPT.fullmatch, project):
        for arguments in re.findall(r"pip3? install( [^\n#;&|]+)", content(project, path).decode(errors="replace")):
            if not _OTHER_INDEX_OPTION.search(arguments):
                yield from _PATH_OPTION_OR_QUOTE.sub("", arguments).split()


def _locked_as_public(project: Tree, locks: Iterable[str]) -> Iterator[object]:
    """Yield the names that these lock files take from the public index, or give no other origin."""
    for lock in locks:
        packages = read_toml(content(project, lock)).get("package")
        if not isinstance(packages, list):
            continue
        for package in map(dig, packages):
            origin = package | dig(package, "source")
            if is_available(str(origin.get("registry"))) or not origin.keys() & {*_ORIGIN_KEYS, "source"}:
                yield package.get("name", "")


def _tool_entries(project: Tree) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each dependency in the tables of Poetry, Pipenv and uv, with its own table, which may be empty."""
    tool = dig(read_toml(content(project, "pyproject.toml")), "tool")
    pipfile = read_toml(content(project, "Pipfile"))
    poetry = dig(tool, "poetry")
    tables = [dig(group, "dependencies") for group in (poetry, *dig(poetry, "group").values())]
    tables += [dig(poetry, "dev-dependencies"), dig(tool, "uv", "sources")]
    tables += [dig(pipfile, "packages"), dig(pipfile, "dev-packages")]
    for table in tables:
        for name, value in table.items():
            if name != "python":
                alternatives = value if isinstance(value, list) else [value]
                yield from ((name, dig(entry)) for entry in alternatives)


def _from_elsewhere(project: Tree, indexes: Collection[str]) -> Iterator[str]:
    """Yield the dependencies that come from a folder, a URL, or a named index that we do not have."""
    urls = named_indexes(project)
    for name, entry in _tool_entries(project):
        index = entry.get("index", entry.get("source"))
        lacks_its_index = index and not is_available(urls.get(str(index).lower(), ""), indexes)
        if lacks_its_index or entry.keys() & _ORIGIN_KEYS:
            yield name
    for line in _listed_lines(project):
        if match := _NAME_WITH_URL.search(str(line)):
            yield match[1] or match[2]
