"""Finding the Python and npm packages that a patch adds to a project's dependencies."""

import ast
import re
import sys
from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from swe_flywheel.environments.analysis.syntax import imported_modules, nodes
from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.requirements.declared import RUNTIME_TITLE, requirement_lists
from swe_flywheel.environments.requirements.known_packages import package_of
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.package_json import read_package_json

_NODE_IMPORT = re.compile(
    rb"""(?:\b(?:require|import)\(|^[ \t]*import|^[ \t]*(?:import|export)\b[^;'"()=]{0,2000}?\bfrom)"""
    rb"""\s*["']((?:@[\w.-]+/)?\w[\w.-]*)["'/]""",
    re.M,
)
_NODE_COMMENT = re.compile(rb"^[ \t]*(//|/?\*).*", re.M)
_NODE_BUILTINS = (
    "assert async_hooks buffer child_process cluster console constants crypto dgram diagnostics_channel dns domain"
    " events fs http http2 https inspector module net os path perf_hooks process punycode querystring readline repl"
    " stream string_decoder timers tls trace_events tty url util v8 vm wasi worker_threads zlib"
)


def new_dependencies(start: Tree, patched: Tree, roles: Roles, changed_paths: Sequence[str]) -> set[str]:
    """Return the packages that the patch newly imports in `changed_paths`, or newly declares.

    An import is not new if the project's code already has it, if it names a module of the project, or if the project
    already requires its package at run time.
    """
    imported = {name for path in changed_paths for name in _third_party_imports(path, content(patched, path))}
    imported.discard(str(read_package_json(start).get("name")))
    if imported:
        for path in filter(roles.is_code, start):
            imported -= _third_party_imports(path, content(start, path))
    for path in patched:
        if path.endswith(".py") and roles.is_code(path):
            imported.difference_update(path.removesuffix(".py").split("/"))
    required = _runtime_packages(start)
    undeclared = {name for name in imported if required.isdisjoint(_package_names([name, package_of(name)]))}
    return undeclared | (_declared_packages(patched) - _declared_packages(start))


def _third_party_imports(path: str, source: bytes) -> set[str]:
    """Return the top-level modules that a Python or JavaScript file imports, less the standard library."""
    if re.search(r"\.[cm]?[jt]sx?$", path):
        names = _NODE_IMPORT.findall(_NODE_COMMENT.sub(b"", source))
        return {name.decode() for name in names}.difference(_NODE_BUILTINS.split())
    if not path.endswith(".py"):
        return set()
    dynamic = re.findall(rb"""(?:__import__|import_module)\(\s*["'](\w+)""", source)
    return (imported_modules(source) | {name.decode() for name in dynamic}) - sys.stdlib_module_names


def _runtime_packages(tree: Tree) -> set[str]:
    """Return the names of the packages that the project needs in order to run."""
    requirements: list[object] = [*dig(read_package_json(tree), "dependencies")]
    in_pyproject = dig(read_toml(content(tree, "pyproject.toml")), "project").get("dependencies")
    if isinstance(in_pyproject, list):
        requirements += in_pyproject
    requirements += dig(read_ini(content(tree, "setup.cfg")), "options").get("install_requires", "").splitlines()
    for title, lines in requirement_lists(tree):
        if title == RUNTIME_TITLE:
            requirements += lines
    for node in nodes(content(tree, "setup.py")):
        if isinstance(node, ast.keyword) and node.arg == "install_requires":
            requirements += [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
    return _package_names(requirements)


def _declared_packages(tree: Tree) -> set[str]:
    """Return the names of all packages that the project lists anywhere, those for development included."""
    requirements = [line for _, lines in requirement_lists(tree) for line in lines]
    return _runtime_packages(tree) | _package_names([*requirements, *dig(read_package_json(tree), "devDependencies")])


def _package_names(requirements: Iterable[object]) -> set[str]:
    """Return the canonical name with which each requirement begins."""
    matches = (re.match(r"[@\w][\w./-]*", str(requirement).strip()) for requirement in requirements)
    return {canonicalize_name(match[0]) for match in matches if match}
