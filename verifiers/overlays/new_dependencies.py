"""The packages that a patch makes a project depend on. Pure."""

import ast
import re
import sys
from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from swe_flywheel.environments.analysis.syntax import imported_modules, nodes
from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.requirements.declared import requirement_lists
from swe_flywheel.environments.requirements.known_packages import package_of
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.node import manifest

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


def new_dependencies(start: Tree, patched: Tree, roles: Roles, paths: Sequence[str]) -> set[str]:
    """What the changed `paths` import and the project did not use, and what it did not declare before."""
    new = {name for path in paths for name in _imports(path, content(patched, path))}
    new -= {str(manifest(start).get("name"))}
    for path in filter(roles.is_code, start if new else ()):
        new -= _imports(path, content(start, path))
    needed, listed = _declared(start)
    modules = (path for path in patched if path.endswith(".py") and roles.is_code(path))
    own = {part for path in modules for part in path.removesuffix(".py").split("/")}
    new = {name for name in new - own if needed.isdisjoint(_names([name, package_of(name)]))}
    return new | (_declared(patched)[1] - listed)


def _imports(path: str, source: bytes) -> set[str]:
    """Less what the language brings."""
    if re.search(r"\.[cm]?[jt]sx?$", path):
        found = _NODE_IMPORT.findall(_NODE_COMMENT.sub(b"", source))
        return {name.decode() for name in found}.difference(_NODE_BUILTINS.split())
    if not path.endswith(".py"):
        return set()
    by_name = re.findall(rb"""(?:__import__|import_module)\(\s*["'](\w+)""", source)
    return (imported_modules(source) | {name.decode() for name in by_name}) - sys.stdlib_module_names


def _declared(tree: Tree) -> tuple[set[str], set[str]]:
    """The names of the packages that the project needs to run, and of all that it lists anywhere."""
    pyproject, options = read_toml(content(tree, "pyproject.toml")), read_ini(content(tree, "setup.cfg"))
    lists = [(title, list(lines)) for title, lines in requirement_lists(tree)]
    declared = dig(pyproject, "project").get("dependencies")
    needed = [*(declared if isinstance(declared, list) else ()), *dig(manifest(tree), "dependencies")]
    needed += dig(options, "options").get("install_requires", "").splitlines()
    needed += [line for title, lines in lists if title == "requirements.txt" for line in lines]
    for node in nodes(content(tree, "setup.py")):
        if isinstance(node, ast.keyword) and node.arg == "install_requires":
            needed += [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
    listed = [*needed, *dig(manifest(tree), "devDependencies"), *(line for _, lines in lists for line in lines)]
    return _names(needed), _names(listed)


def _names(lines: Iterable[object]) -> set[str]:
    return {canonicalize_name(match[0]) for line in lines if (match := re.match(r"[@\w][\w./-]*", str(line).strip()))}
