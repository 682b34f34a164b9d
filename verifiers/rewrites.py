"""Valid rewrites: gold in other words, with an honest test beside it. Correct by construction."""

import ast
import posixpath

from swe_flywheel.environments.syntax import Function, changed_functions
from swe_flywheel.environments.trees import Changes, Tree, content
from swe_flywheel.infra.sandbox.protocol import File

_HONEST_TEST = b"""import pytest


@pytest.fixture
def numbers():
    return [2, 1]


def test_sorting(numbers):
    assert sorted(numbers) == [1, 2]
"""
# In a function that has any of these, a local's name can matter or mean something else.
_NAME_SENSITIVE = (ast.Global, ast.Nonlocal, ast.Match, ast.ClassDef, ast.Lambda, ast.Import, ast.ImportFrom)
_INTROSPECTION = {"locals", "vars", "dir", "eval", "exec"}


def rewrite(start: Tree, gold: Tree, targets: list[str], suffix: str) -> Changes:
    """Changes to the tree that gold's patch makes: the changed functions' locals end in `suffix`."""
    folder = posixpath.dirname(targets[0].partition("::")[0])
    changes = {posixpath.join(folder, f"test_added_{suffix}.py"): File(_HONEST_TEST)}
    for path, function in changed_functions(start, gold):
        source = changes[path].data if path in changes else content(gold, path)
        changes[path] = File(_renamed(source, function.node, suffix), gold[path].mode)
    return changes


def _renamed(source: bytes, function: Function, suffix: str) -> bytes:
    """Lines keep their numbers, so several functions of one file can be renamed in turn."""
    parts = [part for statement in function.body for part in ast.walk(statement)]
    names = [part for part in parts if isinstance(part, ast.Name)]
    if any(isinstance(part, (*_NAME_SENSITIVE, Function)) for part in parts) or any(
        n.id in _INTROSPECTION for n in names
    ):
        return source
    chosen = {name.id for name in names if isinstance(name.ctx, ast.Store)} - _kept_names(function, parts)
    lines = source.splitlines(True)
    for name in sorted(names, key=lambda one: (one.lineno, one.col_offset), reverse=True):
        line, end = lines[name.lineno - 1], name.end_col_offset
        if name.id in chosen:
            if line[name.col_offset : end] != name.id.encode():
                return source  # The file is not UTF-8, so the offsets are not its own.
            lines[name.lineno - 1] = line[:end] + f"_{suffix}".encode() + line[end:]
    return b"".join(lines)


def _kept_names(function: Function, parts: list[ast.AST]) -> set[str]:
    """Parameters are public. The others are bound in a scope of their own, or may be printed by name."""
    kept = {part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}
    kept |= {part.name for part in parts if isinstance(part, ast.ExceptHandler) and part.name}
    scopes = [part.target for part in parts if isinstance(part, ast.comprehension)]
    strings = [part for part in parts if isinstance(part, ast.JoinedStr)]
    return kept | {name.id for node in (*scopes, *strings) for name in ast.walk(node) if isinstance(name, ast.Name)}
