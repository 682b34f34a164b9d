"""Finds which of gold's functions a patched file changes, provided that it changes nothing that runs on import.

Test selection relies on this: if only function bodies differ, only the tests that run those functions are affected.
"""

import ast
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from swe_flywheel.environments.analysis.syntax import (
    Definition,
    Function,
    definitions,
    encoding_of,
    lines_of,
    parse,
    parse_code,
)
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.patches.line_diffs import common_ends

_PURE_MODULES = """abc base64 binascii bisect cmath collections contextlib copy dataclasses datetime enum fractions
functools heapq itertools json math numbers operator re statistics string struct textwrap types typing unicodedata"""
_IMPURE_BUILTINS = {"open", "exec", "eval", "globals", "vars", "setattr", "delattr", "__import__"}
_IMPURE_NAMES = _IMPURE_BUILTINS | {"<import>", "<global>"} | (sys.stdlib_module_names - set(_PURE_MODULES.split()))
"""What can change the process or its files. The two in angle brackets stand for those statements."""
_MAX_NEW_HELPERS = 50
"""Each is looked for in all of the code. A patch with more has every test run."""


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


def function_edits(gold: Tree, tree: Tree, path: str) -> list[FunctionEdit] | None:
    """Return the functions of one file that differ between gold and a patched tree.

    Return None if anything else differs: a statement, a signature, a default, a decorator or a docstring.
    """
    with suppress(RecursionError):
        changed: list[FunctionEdit] = []
        versions = _parse_changed_function(gold[path].data, tree[path].data)
        if versions and _same_outside_bodies(*versions, changed):
            return changed
        return _compare_whole_file(gold, tree, path)
    return None


def _compare_whole_file(gold: Tree, tree: Tree, path: str) -> list[FunctionEdit] | None:
    old, new = parse(gold[path].data), parse(tree[path].data)
    if not old or not new or len(new.body) > len(old.body) + _MAX_NEW_HELPERS:
        return None
    removed = _helpers_unknown_to(old, tree)
    added = _helpers_unknown_to(new, gold)
    old_rest = [statement for statement in old.body if statement not in removed]
    new_rest = [statement for statement in new.body if statement not in added]
    changed: list[FunctionEdit] = []
    if not _same_outside_bodies(old_rest, new_rest, changed):
        return None
    return [
        *changed,
        *(FunctionEdit(helper, None) for helper in removed),
        *(FunctionEdit(None, helper) for helper in added),
    ]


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


def _helpers_unknown_to(module: ast.Module, other: Tree) -> list[Function]:
    """Return the module's private functions that nothing in the other tree could refer to."""
    sources = [file.data for path, file in other.items() if path.endswith(".py")]
    helpers = [node for node in module.body if isinstance(node, Function) and _is_inert_helper(node)]
    return [helper for helper in helpers if not _may_be_referred_to(helper.name.encode(), sources)]


def _is_inert_helper(function: Function) -> bool:
    """Tell whether a function is private, and defining it neither runs any code nor adds a doctest."""
    if not re.fullmatch(r"_[^\W_]\w*", function.name) or function.decorator_list:
        return False
    runs_code = any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(function.args))
    return not runs_code and ">>>" not in (ast.get_docstring(function, clean=False) or "")


def _may_be_referred_to(name: bytes, sources: list[bytes]) -> bool:
    if any(name in source and re.search(rb"\b%b\b" % name, source) for source in sources):
        return True
    return any(name.startswith(_computed_name_prefixes(source)) for source in sources)


@lru_cache(maxsize=1024)
def _computed_name_prefixes(source: bytes) -> tuple[bytes, ...]:
    """Return the starts of the private names that the source may put together at run time, as in `"_on_" + event`."""
    if re.search(rb"\b(globals|vars)\(\)[\[.]", source):
        return (b"_",)
    return tuple(re.findall(rb"""["'](_[^\W_]\w*)""", source))


def _same_outside_bodies(old: Any, new: Any, changed: list[FunctionEdit]) -> bool:
    """Tell whether two syntax trees differ only within function bodies.

    The innermost functions whose bodies differ are appended to `changed`.
    """
    if type(old) is not type(new):
        return False
    if isinstance(old, list):
        return len(old) == len(new) and all(_same_outside_bodies(*pair, changed) for pair in zip(old, new, strict=True))
    if not isinstance(old, ast.AST):
        return bool(old == new)
    fields = [name for name in old._fields if not (name == "body" and isinstance(old, Function))]
    if not all(_same_outside_bodies(getattr(old, name, None), getattr(new, name, None), changed) for name in fields):
        return False
    if not isinstance(old, Function):
        return True
    nested: list[FunctionEdit] = []
    if _same_outside_bodies(old.body, new.body, nested):
        changed += nested
        return True
    changed.append(FunctionEdit(old, new))
    return _visible_without_running(old) == _visible_without_running(new)


@lru_cache(maxsize=256)
def _visible_without_running(function: Function) -> tuple[str | None, bool]:
    """Return a function's docstring, and whether it is a generator."""
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _walk_own_scope(function))
    return ast.get_docstring(function, clean=False), yields


def _walk_own_scope(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        yield node
        if not isinstance(node, Function | ast.Lambda):
            yield from _walk_own_scope(node)
