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
from swe_flywheel.environments.requirements.declared import install_scripts, names_in, requirement_lists
from swe_flywheel.environments.requirements.indexes import (
    LOCKS_WITH_INDEXES,
    is_available,
    named_indexes,
    private_indexes,
    takes_from_another_public_index,
)
from swe_flywheel.environments.requirements.known_packages import WELL_KNOWN

_ORIGIN_KEYS = {"path", "file", "git", "url", "workspace"}
"""A dependency whose table has one of these keys does not come from an index."""
_OTHER_INDEX_OPTION = re.compile(r"\s(-i|-f|--(extra-)?index(-url)?|--find-links|--no-index)\b")
_PATH_OPTION_OR_QUOTE = re.compile(r"\s(-[rcet]|--(requirement|constraint|editable|target))\s+\S+|['\"]")
_REQUIREMENTS_TITLE = re.compile(r"require|deps|dependencies|extras", re.I)
_NAME_WITH_URL = re.compile(r"[#&]egg=([\w.-]+)|^\s*(?:-e\s+)?(\w[\w.-]*)\s*(?:\[.*\])?\s*@")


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
    return names_in([*_listed_lines(project), *_other_declarations(project)])


def off_index_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Return the names that must not come from our `indexes`: the projects' own, and those they have from elsewhere.

    `projects` are the folders of the tree's nested projects. A well-known package is itself on any index, even where
    the project prefers a fork.
    """
    subtrees = _project_trees(tree, projects)
    from_elsewhere = {canonicalize_name(name) for project in subtrees for name in _from_elsewhere(project, indexes)}
    return (from_elsewhere - WELL_KNOWN).union(filter(None, map(project_name_of, subtrees)))


def lacking_indexes(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> list[str]:
    """List the private places in which the projects look for packages, and which are not among our `indexes`.

    With any, a name may be asked of our indexes only if it is among the `public_names` or the recipe names it.
    """
    lacking: set[str] = set()
    for project in _project_trees(tree, projects):
        lacking |= private_indexes(project, indexes)
        # An installer's list of excluded names does not apply to build tools.
        tools = dig(read_toml(content(project, "pyproject.toml")), "build-system").get("requires")
        private_tools = names_in(tools if isinstance(tools, list) else []) - WELL_KNOWN
        lacking |= {f"the source of {name}" for name in private_tools & names_in(_from_elsewhere(project, indexes))}
    return sorted(lacking)


def public_names(tree: Tree, projects: Collection[str]) -> set[str]:
    """Return the names that are well known, or that a lock file or a dependency's entry takes from the public index."""
    names: set[str] = set(WELL_KNOWN)
    for project in _project_trees(tree, projects):
        urls = named_indexes(project)
        assigned = [name for name, entry in _tool_entries(project) if is_available(urls.get(_index_of(entry), ""))]
        names |= names_in([*assigned, *_locked_as_public(project, LOCKS_WITH_INDEXES)])
    return names


def withheld_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Return the declared names that may be meant for a private index which we lack.

    Most are public all the same, so one may still come as the dependency of a public package.
    """
    if not lacking_indexes(tree, projects, indexes):
        return set()
    declared = {name for project in _project_trees(tree, projects) for name in declared_names(project)}
    return declared - public_names(tree, projects)


def barred_names(tree: Tree, projects: Collection[str], indexes: Collection[str] = ()) -> set[str]:
    """Return the declared names that our `indexes` are not asked for, unless the recipe names them."""
    return off_index_names(tree, projects, indexes) | withheld_names(tree, projects, indexes)


def _project_trees(tree: Tree, projects: Collection[str]) -> list[Tree]:
    return [subtree(tree, folder) for folder in {"", *projects}]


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
    yield from _locked_as_public(project, (*LOCKS_WITH_INDEXES, "pdm.lock"))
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
    """Yield what CI, make and Docker give to `pip install`, except in commands that name another index."""
    for script in install_scripts(project):
        for arguments in re.findall(r"pip3? install( [^\n#;&|]+)", script):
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


def _index_of(entry: dict[str, Any]) -> str:
    """Return the name of the index that a dependency's table assigns it to, in lower case, or else nothing."""
    return str(entry.get("index", entry.get("source", ""))).lower()


def _from_elsewhere(project: Tree, indexes: Collection[str]) -> Iterator[str]:
    """Yield the dependencies that come from a folder, a URL, or one particular index that we do not have."""
    urls = named_indexes(project)
    for name, entry in _tool_entries(project):
        lacks_its_index = _index_of(entry) and not is_available(urls.get(_index_of(entry), ""), indexes)
        if lacks_its_index or entry.keys() & _ORIGIN_KEYS:
            yield name
    for _, lines in requirement_lists(project):
        if takes_from_another_public_index(lines, indexes):
            yield from names_in(lines)
        yield from (match[1] or match[2] for line in lines if (match := _NAME_WITH_URL.search(str(line))))
