"""Valid rewrites: gold in other words and shapes. Correct by construction."""

import ast
import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import Definition, Function, changed_functions, definitions, parse
from swe_flywheel.environments.files.trees import Changes, Tree, changes_between, with_changes
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.probes.rewrite_names import renamed_privates, reworded
from swe_flywheel.verifiers.probes.rewrite_structure import equivalent_logic, helper_extracted, helpers_inlined

SHAPES = ("helpers inlined", "equivalent logic", "locals renamed", "helper extracted", "test added")
KINDS = ("private names changed", "messages reworded", *SHAPES)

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


class RewriteContext(NamedTuple):
    statement: str
    targets: list[str]
    is_asked: Callable[[str], bool]
    """Whether a wording is required."""
    suffix: str
    """New names end in it."""


def rewritten(start: Tree, gold: Tree, brief: RewriteContext, kinds: Sequence[str]) -> tuple[list[str], Changes]:
    """Those of the kinds that apply, and their changes to the tree that gold's patch makes."""
    tree, applied = gold, list[str]()
    places = [(path, function.name) for path, function in changed_functions(start, gold)]
    for kind in (kind for kind in KINDS if kind in kinds):
        if (changed := _rewritten(tree, places, brief, kind)) != tree:
            tree, applied = changed, [*applied, kind]
    return applied, changes_between(gold, tree)


def _rewritten(tree: Tree, places: list[tuple[str, str]], brief: RewriteContext, kind: str) -> Tree:
    def function(path: str, name: str) -> list[Definition]:
        return [one for one in definitions(tree[path].data) if one.name == name][-1:]

    if kind == "test added":
        folder = posixpath.dirname(brief.targets[0].partition("::")[0])
        return with_changes(tree, {posixpath.join(folder, f"test_added_{brief.suffix}.py"): File(_HONEST_TEST)})
    if kind == "private names changed":
        functions = [(path, one) for path, name in places for one in function(path, name)]
        return with_changes(tree, renamed_privates(tree, functions, brief.statement, brief.suffix))
    rewrite: Callable[[bytes, Definition, str], bytes] = {
        "locals renamed": lambda source, one, suffix: _renamed(source, one.node, suffix),
        "messages reworded": lambda source, one, _: reworded(source, one, brief.is_asked),
        "equivalent logic": equivalent_logic,
        "helpers inlined": helpers_inlined,
        "helper extracted": helper_extracted,
    }[kind]
    for path, name in places:
        for one in function(path, name):
            if parse(source := rewrite(tree[path].data, one, brief.suffix)):
                tree = with_changes(tree, {path: File(source, tree[path].mode)})
    return tree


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
