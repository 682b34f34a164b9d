"""What a tree's Python projects need installed, read from their files without running any of them."""

import ast
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import lru_cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from swe_flywheel.environments.analysis.syntax import nodes
from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.pytest_config import option_words
from swe_flywheel.environments.files.trees import Tree, subtree, tree_digest
from swe_flywheel.environments.guest.build.dependencies import FOR_TESTS, UNWANTED
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.requirements.declared import (
    names_in,
    parse_requirements,
    requirement_lists,
    tox_environment,
)
from swe_flywheel.environments.requirements.known_packages import WELL_KNOWN, package_of
from swe_flywheel.environments.requirements.package_names import declared_names, project_name_of
from swe_flywheel.environments.roles.path_kinds import COMPILED_SUFFIXES, is_source
from swe_flywheel.environments.runners.python_project import is_python_project

# A missing plugin raises no ImportError that a second build could repair, so its use is looked for beforehand.
# That goes for every runner, since a recipe's own command may run pytest too.
_PLUGIN_SIGNS = {
    "pytest-mock": rb"[(, ]mocker[,):]",
    "pytest-asyncio": rb"mark\.asyncio",
    "pytest-benchmark": rb"def test\w*\((.*, )?benchmark[,):]",
    "pytest-django": rb"mark\.django_db",
    "pytest-xdist": rb"def pytest_(configure_node|xdist_|testnode)|def \w+\((.*, )?worker_id[,):]",
    "pytest-httpbin": rb"def test\w*\((.*, )?httpbin[,):]",
}
_WORDS_OF_SIGNS = (b"mocker", b"mark.asyncio", b"benchmark", b"django_db", b"def pytest_", b"worker_id", b"httpbin")
"""Each sign holds one of these. Most files hold none, and that is much quicker to tell."""
_IMPORT = re.compile(rb"\n[ \t]*(?:from|import) +(\w+)")
_FOR_OTHER_WORK = re.compile(r"(docs?|release|examples?|bench\w*|\.?binder)/")
"""Matches a requirements file in a folder that has nothing to do with the tests."""
_OLDEST_VERSIONS = re.compile(r"(^|[^a-z])(min(imum|imal|deps)?|oldest\w*|lowest)($|[^a-z])", re.I)
"""Matches the title of a list that pins the oldest versions which the project supports, and not the usual ones."""
_UPPER_BOUNDS = ("<", "<=", "==", "~=", "!=")
_DESCRIPTIVE = re.compile(
    r"version|classifiers|.*description.*|.*url.*|author.*|maintainer.*|keywords|licen.*"
    r"|packages|(py_)?modules|tests|package_data",  # A linked project has all of its tree, whatever these list.
    re.I,
)
_COMPILER_INPUT = re.compile(r".*\.((pyx|pxd|pxi|c|h|cpp|pyf)\.(in|src|tp|templ)|cxx|cu|f|pyf)|(.*/)?meson\.build")
"""Matches what extensions are built from, besides the files with `COMPILED_SUFFIXES`."""
_BUILDS_EXTENSIONS = re.compile(rb"\bext[_-]modules\b|\bmypyc\b")
_STEERING_VARIABLE = re.compile(r"PYTHON.*|PYTEST.*|COVERAGE.*|PIP_.*|UV_.*|PATH|HOME|LANG|LC_.*|TZ")


def python_projects(tree: Tree) -> list[str]:
    """List the folders to install, where "" is the top one.

    A project at the top comes with its workspace's members and the subprojects that they depend on. Without one, every
    subproject is installed.
    """
    subprojects = _subprojects(tree)
    if not is_python_project(tree):
        return subprojects
    members = dig(read_toml(content(tree, "pyproject.toml")), "tool", "uv", "workspace").get("members", [])
    chosen = ["", *(folder for folder in subprojects if any(fnmatch(folder, str(pattern)) for pattern in members))]
    # On the index, a subproject's name may be a stranger's. One that has to be compiled could fail the whole build.
    available = {}
    for folder in subprojects:
        files = subtree(tree, folder)
        if folder not in chosen and not _is_compiled(files):
            available[project_name_of(files)] = folder
    for folder in chosen:  # The list grows, so the dependencies of what is added are followed too.
        if available:
            needed = (declared_names(subtree(tree, folder)) - WELL_KNOWN) & available.keys()
            chosen += sorted(available.pop(name) for name in needed)
    return chosen


def _is_compiled(project: Tree) -> bool:
    """Tell whether a project builds extensions, from sources of its own or, as with mypyc, from Python."""
    settings = content(project, "setup.py") + content(project, "pyproject.toml")
    return any(path.endswith(COMPILED_SUFFIXES) for path in project) or bool(_BUILDS_EXTENSIONS.search(settings))


def _subprojects(tree: Tree) -> list[str]:
    """List the projects up to three folders down, leaving out tests, examples and importable packages."""
    folders = {path.rpartition("/")[0] for path in tree if path.endswith(("/pyproject.toml", "/setup.py"))}
    return [
        folder
        for folder in sorted(folders)
        if folder.count("/") < 3
        and is_source(f"{folder}/_.py")
        and is_python_project(tree, folder)
        and f"{folder}/__init__.py" not in tree
    ]


def build_tools(project: Tree) -> list[str]:
    """List the requirements of a project's build back end."""
    build_system = dig(read_toml(content(project, "pyproject.toml")), "build-system")
    listed = build_system.get("requires", ["setuptools", "wheel"])
    return list(map(str, parse_requirements(listed))) if isinstance(listed, list) else []


def build_inputs(project: Tree) -> str:
    """Describe what a project's build depends on, for hashing. A new version or description needs no new build."""
    pyproject = read_toml(content(project, "pyproject.toml"))
    compiled = {path: file for path, file in project.items() if _is_compiler_input(path)}
    setup_cfg = read_ini(content(project, "setup.cfg"))
    inputs = [
        pyproject.get("build-system"),
        [dig(pyproject, "project").get(key) for key in ("name", "dependencies", "scripts", "entry-points")],
        dig(pyproject, "tool", "poetry", "dependencies"),
        setup_cfg.get("options"),
        _setup_constants(content(project, "setup.py")),
        tree_digest(compiled),
    ]
    inputs += filter(None, [setup_cfg.get("options.entry_points"), dig(pyproject, "tool", "flit", "metadata")])
    return repr(inputs)


def _is_compiler_input(path: str) -> bool:
    return not is_test(path) and (path.endswith(COMPILED_SUFFIXES) or bool(_COMPILER_INPUT.fullmatch(path)))


def _setup_constants(source: bytes) -> list[object]:
    """List the constants of a `setup.py`, except those that only describe the project, such as its version."""
    setup = list(nodes(source))
    named = [(node.arg or "", node.value) for node in setup if isinstance(node, ast.keyword)]
    named += [(ast.unparse(node.targets[0]).strip("_"), node.value) for node in setup if isinstance(node, ast.Assign)]
    ignored = {id(part) for name, value in named if _DESCRIPTIVE.fullmatch(name) for part in ast.walk(value)}
    return [node.value for node in setup if isinstance(node, ast.Constant) and id(node) not in ignored]


def requirements_of_tests(project: Tree, barred: set[str]) -> Iterator[str]:
    """Yield all that a project lists for testing, what its tests import from its other lists, and plugins in use."""
    tests = [_needs_of(project[path].data) for path in project if _is_code_of_the_suite(project, path)]
    modules = {module for needs in tests for module in needs.modules}
    imported = {canonicalize_name(name) for module in modules for name in (module, package_of(module))}
    for title, lines in requirement_lists(project):
        if _FOR_OTHER_WORK.match(title):
            continue
        for requirement in parse_requirements(lines):
            name = canonicalize_name(requirement.name)
            if _OLDEST_VERSIONS.search(title):
                requirement.specifier = SpecifierSet()
            if name in barred or (UNWANTED.fullmatch(name) and not _holds_pytest_back(requirement)):
                continue
            is_imported = name in imported or re.sub("^py(thon-)?", "", name) in imported
            if is_imported or name.partition("-")[0] == "pytest" or FOR_TESTS.search(title.lower()):
                yield str(requirement)
    yield from sorted({plugin for needs in tests for plugin in needs.plugins})
    if option_words(project, "asyncio_mode"):
        yield "pytest-asyncio"


def _is_code_of_the_suite(project: Tree, path: str) -> bool:
    """Tell the tests and their helpers from a sample among them, which has its own settings for pytest."""
    if not (path.endswith(".py") and is_test(path)):
        return False
    folder, _, name = path.rpartition("/")
    return is_test(name) or "/" not in folder or f"{folder}/pytest.ini" not in project


class _FileNeeds(NamedTuple):
    """The top-level modules that one file of the tests imports, and the plugins that it uses."""

    modules: frozenset[str]
    plugins: tuple[str, ...]


@lru_cache(maxsize=8192)
def _needs_of(source: bytes) -> _FileNeeds:
    """Read a file of the tests. Neighbouring commits have nearly all of theirs in common, so this is cached."""
    modules = frozenset(name.decode() for name in _IMPORT.findall(b"\n" + source))
    if not any(word in source for word in _WORDS_OF_SIGNS):
        return _FileNeeds(modules, ())
    return _FileNeeds(modules, tuple(plugin for plugin, sign in _PLUGIN_SIGNS.items() if re.search(sign, source)))


def _holds_pytest_back(requirement: Requirement) -> bool:
    """Tell whether a requirement rules out newer releases of pytest, with which the tests may not work."""
    is_bounded = any(clause.operator in _UPPER_BOUNDS for clause in requirement.specifier)
    return is_bounded and canonicalize_name(requirement.name) == "pytest"


def with_overrides(detected: list[str], configured: list[str]) -> list[str]:
    """Merge two lists of requirements. A package that the user's recipe names replaces the project's line for it."""
    overridden = names_in(configured)
    kept = (
        requirement
        for requirement in parse_requirements(detected)
        if canonicalize_name(requirement.name) not in overridden
    )
    return sorted({*map(str, kept), *configured})


def tox_variables(tree: Tree) -> dict[str, str]:
    """Return the variables that tox sets to plain values, except those that steer the interpreter or the runner."""
    settings = tox_environment(tree, read_toml(content(tree, "pyproject.toml")))
    setenv = settings.get("setenv", settings.get("set_env", ""))
    pairs = dig(setenv).items() or re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", str(setenv), re.M)
    return {
        name: value
        for name, value in pairs
        if isinstance(value, str) and "{" not in value and not _STEERING_VARIABLE.fullmatch(name)
    }
