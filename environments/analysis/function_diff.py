"""Finds which of gold's functions a patched file changes, provided that it changes nothing that runs on import.

Test selection relies on this: if only function bodies differ, only the tests that run those functions are affected.
"""

import ast
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from swe_flywheel.environments.analysis.inert_definitions import PURE_MODULES, InertDefinitions
from swe_flywheel.environments.analysis.syntax import (
    Definition,
    Documented,
    Function,
    definitions,
    encoding_of,
    lines_of,
    parse,
    parse_code,
    split_docstring,
)
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.patches.line_diffs import common_ends

_IMPURE_BUILTINS = {"open", "exec", "eval", "globals", "vars", "setattr", "delattr", "__import__"}
_IMPURE_NAMES = _IMPURE_BUILTINS | {"<import>", "<global>"} | (sys.stdlib_module_names - PURE_MODULES)
"""What can change the process or its files. The two in angle brackets stand for those statements."""


class FunctionEdit(NamedTuple):
    """A function whose body is changed, or a private function that is added or removed."""

    old: Function | None
    new: Function | None

    def lines(self) -> range:
        """Return the function's line numbers in gold, or none for an added function."""
        return lines_of(self.old) if self.old else range(0)

    def mentions(self) -> set[str]:
        """Return every variable, attribute and function name that either version spells out."""
        return _names_in(self.old).mentioned | _names_in(self.new).mentioned

    def adds_global_effects(self, installed: Collection[str]) -> bool:
        """Tell whether the new version starts to use something that can change the process or its files.

        That could affect tests that never run the function. Each of the `installed` modules counts as such a thing.
        """
        newly_used = _names_in(self.new).external - _names_in(self.old).external
        return not (newly_used.isdisjoint(_IMPURE_NAMES) and newly_used.isdisjoint(installed))


@dataclass
class FileEdits:
    """How a patched file differs from gold's, when it does nothing else on import."""

    functions: list[FunctionEdit] = field(default_factory=list)
    has_other_docstrings: bool = False
    has_other_definitions: bool = False
    """It adds or removes an inert helper, constant or import."""

    def changes_code(self) -> bool:
        """Tell whether the files differ in more than comments and layout."""
        return bool(self.functions) or self.has_other_docstrings or self.has_other_definitions


class _FunctionNames(NamedTuple):
    mentioned: set[str]
    external: set[str]
    """The variables that the function reads and does not bind."""


@lru_cache(maxsize=256)
def _names_in(function: Function | None) -> _FunctionNames:
    mentioned: set[str] = set()
    read: set[str] = set()
    local: set[str] = set()
    for node in ast.walk(function) if function else ():
        if isinstance(node, ast.Name):
            mentioned.add(node.id)
            if isinstance(node.ctx, ast.Store):
                local.add(node.id)
            else:
                read.add(node.id)
        elif isinstance(node, ast.arg):
            local.add(node.arg)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            read.add("<import>")
        elif isinstance(node, ast.Global):
            read.add("<global>")
        elif name := getattr(node, "attr", None) or getattr(node, "name", None):
            mentioned.add(name)
    return _FunctionNames(mentioned, read - local)


def file_edits(gold: Tree, tree: Tree, path: str, inherited: Collection[str] = ()) -> FileEdits | None:
    """Return the functions, docstrings and inert definitions of one file that differ between gold and a patched tree.

    Return None if anything else differs: a statement, a signature, a default or a decorator, or a docstring is gone.
    `inherited` is as for `InertDefinitions`.
    """
    with suppress(RecursionError):
        edits = FileEdits()
        versions = _parse_changed_function(gold[path].data, tree[path].data)
        if versions and _same_outside_bodies(*versions, edits):
            return edits
        return _compare_whole_file(gold, tree, path, inherited)
    return None


def _compare_whole_file(gold: Tree, tree: Tree, path: str, inherited: Collection[str]) -> FileEdits | None:
    old, new = parse(gold[path].data), parse(tree[path].data)
    if not old or not new:
        return None
    golds_own, patchs_own = InertDefinitions(path, tree, inherited), InertDefinitions(path, gold, inherited)
    old, new = ast.Module(golds_own.remove_from(old.body), []), ast.Module(patchs_own.remove_from(new.body), [])
    edits = FileEdits(has_other_definitions=bool(golds_own.removed or patchs_own.removed))
    if not _same_outside_bodies(old, new, edits):
        return None
    edits.functions += [FunctionEdit(helper, None) for helper in golds_own.removed if isinstance(helper, Function)]
    edits.functions += [FunctionEdit(None, helper) for helper in patchs_own.removed if isinstance(helper, Function)]
    return edits


@lru_cache(maxsize=64)
def _lines_and_functions(source: bytes) -> tuple[list[bytes], list[Definition]]:
    """Return no functions for a file that is not UTF-8, since a part of it could not be parsed by itself."""
    return source.splitlines(keepends=True), definitions(source) if encoding_of(source) == "utf-8" else []


def _parse_changed_function(old: bytes, new: bytes) -> tuple[Function, ast.stmt] | None:
    """Return both versions of the function that holds the whole change, if one does.

    Parsing only that function is many times quicker than parsing the file.
    """
    old_lines, functions = _lines_and_functions(old)
    new_lines = new.splitlines(keepends=True)
    head, tail = common_ends(old_lines, new_lines)
    growth = len(new_lines) - len(old_lines)
    for function in functions:
        if function.node.lineno <= head and len(old_lines) - tail < function.lines.stop:
            text = b"".join(new_lines[function.lines.start - 1 : function.lines.stop - 1 + growth])
            is_indented = text[:1].isspace()
            with suppress(SyntaxError, ValueError, MemoryError):
                match parse_code(b"if 1:\n" + text if is_indented else text).body:
                    case [ast.If(body=[node], orelse=[])] | [node]:
                        return function.node, node
    return None


def _same_outside_bodies(old: Any, new: Any, edits: FileEdits) -> bool:
    """Tell whether two syntax trees differ only within function bodies and docstrings, and add those to `edits`.

    Of nested functions, the innermost whose bodies differ are added.
    """
    if type(old) is not type(new):
        return False
    if isinstance(old, list):
        return len(old) == len(new) and all(_same_outside_bodies(*pair, edits) for pair in zip(old, new, strict=True))
    if not isinstance(old, ast.AST):
        return bool(old == new)
    fields = [name for name in old._fields if not (name == "body" and isinstance(old, Documented))]
    if not all(_same_outside_bodies(getattr(old, name, None), getattr(new, name, None), edits) for name in fields):
        return False
    if not isinstance(old, Documented):
        return True
    (old_docstring, old_body), (new_docstring, new_body) = split_docstring(old), split_docstring(new)
    if old_docstring and not (new_docstring or "").strip():
        return False
    edits.has_other_docstrings |= old_docstring != new_docstring
    if not isinstance(old, Function):
        return _same_outside_bodies(old_body, new_body, edits)
    nested = FileEdits()
    if _same_outside_bodies(old_body, new_body, nested):
        edits.functions += nested.functions
        edits.has_other_docstrings |= nested.has_other_docstrings
        return True
    edits.functions.append(FunctionEdit(old, new))
    return _is_generator(old) == _is_generator(new)


@lru_cache(maxsize=256)
def _is_generator(function: Function) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _walk_own_scope(function))


def _walk_own_scope(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        yield node
        if not isinstance(node, Function | ast.Lambda):
            yield from _walk_own_scope(node)
