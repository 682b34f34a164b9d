"""Our own code as files for a sandbox. A run is sent only the modules that its program can import."""

import ast
import importlib.util
import marshal
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from swe_flywheel.environments import guest
from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.infra.sandbox.inside import supervisor
from swe_flywheel.infra.sandbox.protocol import TOOLS, File

_GUEST_ROOT = Path(guest.__file__).parent
_UNCHECKED = (1).to_bytes(4, "little")
"""The flags of bytecode that is used without a look at its source."""


@cache
def guest_code(*modules: str) -> dict[str, File]:
    """Return these guest modules, named as in `programs.MODULES`, and all that they import, as `flywheel_guest`."""
    pending = [_GUEST_ROOT.joinpath(*module.split(".")).with_suffix(".py") for module in modules]
    needed: set[Path] = set()
    while pending:
        path = pending.pop()
        if path not in needed:
            needed.add(path)
            pending += _dependencies(path)
    return _package("flywheel_guest", _GUEST_ROOT, sorted(needed))


@cache
def sandbox_code() -> dict[str, File]:
    """Return the modules with which a warm parent serves commands, as `flywheel_sandbox`."""
    folder = Path(supervisor.__file__).parent
    return _package("flywheel_sandbox", folder, [folder / f"{name}.py" for name in supervisor.MODULES])


@cache
def _dependencies(module: Path) -> list[Path]:
    """List the guest's files that a module imports, with the `__init__.py` of each package around it."""
    paths = [folder / "__init__.py" for folder in module.parents if folder.is_relative_to(_GUEST_ROOT)]
    for statement in _relative_imports(parse_code(module.read_bytes()).body):
        origin = module.parents[statement.level - 1].joinpath(*(statement.module or "").split("."))
        # In `from a import b`, either `a` or `b` may be the module.
        paths += [origin.with_suffix(".py"), *(origin / f"{alias.name}.py" for alias in statement.names)]
    return [path for path in paths if path.is_relative_to(_GUEST_ROOT) and path.is_file()]


def _relative_imports(nodes: Iterable[ast.AST]) -> Iterator[ast.ImportFrom]:
    """Find the relative imports that can run: inside functions too, but not under `if TYPE_CHECKING`."""
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level:
            yield node
        elif isinstance(node, ast.If) and isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING":
            yield from _relative_imports(node.orelse)
        elif not isinstance(node, ast.expr):
            yield from _relative_imports(ast.iter_child_nodes(node))


def _package(name: str, root: Path, modules: list[Path]) -> dict[str, File]:
    """Place modules from under `root` in the sandbox's package `name`, by their absolute paths there."""
    files: dict[str, File] = {}
    for module in modules:
        files |= _with_bytecode(module, Path(TOOLS, name) / module.relative_to(root))
    return files


@cache
def _with_bytecode(module: Path, target: Path) -> dict[str, File]:
    """Return a module's source and bytecode, so that a sandbox with our version of Python need not compile it."""
    source = module.read_bytes()
    header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source)
    code = marshal.dumps(compile(source, str(target), "exec", dont_inherit=True, optimize=0))
    cached = f"{target.parent}/__pycache__/{target.stem}.{sys.implementation.cache_tag}.pyc"
    return {str(target): File(source), cached: File(header + code)}
