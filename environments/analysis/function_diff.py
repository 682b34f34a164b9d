"""Which of gold's functions a tree changes, if that is all that it changes. Pure."""

import ast
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from swe_flywheel.environments.analysis.syntax import Function, definitions, encoding_of, parse, parse_code
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.patches.line_diffs import equal_run

_PURE_MODULES = """abc base64 binascii bisect cmath collections contextlib copy dataclasses datetime enum fractions
functools heapq itertools json math numbers operator re statistics string struct textwrap types typing unicodedata"""
_REACHING = {"open", "exec", "eval", "globals", "vars", "setattr", "delattr", "__import__", "<import>", "<global>"}
_REACHING |= sys.stdlib_module_names - set(_PURE_MODULES.split())
_MOST_NEW_HELPERS = 50
"""Each is looked for in all of the code. A patch with more has every test run."""


class Edit(NamedTuple):
    """A function's body is changed, or a private function is added or removed."""

    old: Function | None
    new: Function | None

    def lines(self) -> range:
        """In gold."""
        if self.old is None:
            return range(0)
        first = min(part.lineno for part in (self.old, *self.old.decorator_list))
        return range(first, (self.old.end_lineno or first) + 1)

    def mentions(self) -> set[str]:
        return set[str]().union(*(_names(function).mentioned for function in self))

    def reaches_out(self, installed: Collection[str]) -> bool:
        """It newly uses something that can change the process or its files, where no test of it would look."""
        added = _names(self.new).used - _names(self.old).used
        return not (added.isdisjoint(_REACHING) and added.isdisjoint(installed))


class _Names(NamedTuple):
    mentioned: set[str]
    used: set[str]
    """Those from outside the function."""


@lru_cache(maxsize=256)
def _names(function: Function | None) -> _Names:
    mentioned, used, local = set[str](), set[str](), set[str]()
    for node in ast.walk(function) if function else ():
        if isinstance(node, ast.Name):
            mentioned.add(node.id)
            (local if isinstance(node.ctx, ast.Store) else used).add(node.id)
        elif isinstance(node, ast.arg):
            local.add(node.arg)
        elif isinstance(node, ast.Import | ast.ImportFrom | ast.Global):
            used.add("<global>" if isinstance(node, ast.Global) else "<import>")
        else:
            mentioned.add(getattr(node, "attr", "") or getattr(node, "name", "") or "")
    return _Names(mentioned - {""}, used - local)


def edits(gold: Tree, tree: Tree, path: str) -> list[Edit] | None:
    """None if what runs on import has changed: a statement, a signature, a default, a decorator or a docstring."""
    old, new, found = gold[path].data, tree[path].data, list[Edit]()
    with suppress(RecursionError):
        if (pair := _one_function(old, new)) and _same_outside_bodies(*pair, found):
            return found
        before, after, found = parse(old), parse(new), []
        if before and after and len(after.body) <= len(before.body) + _MOST_NEW_HELPERS:
            gone, added = _lone_helpers(before, tree), _lone_helpers(after, gold)
            kept = [one for one in before.body if one not in gone], [one for one in after.body if one not in added]
            if _same_outside_bodies(*kept, found):
                return [*found, *(Edit(one, None) for one in gone), *(Edit(None, one) for one in added)]
    return None


@lru_cache(maxsize=64)
def _outline(source: bytes) -> tuple[list[bytes], list[Any]]:
    return source.splitlines(True), definitions(source) if encoding_of(source) == "utf-8" else []


def _one_function(old: bytes, new: bytes) -> tuple[Function, ast.stmt] | None:
    """Both versions of the function that holds the whole change. Parsing only it is many times quicker."""
    (before, functions), after = _outline(old), new.splitlines(True)
    head = equal_run(before, after)
    tail = equal_run(before[head:][::-1], after[head:][::-1])
    for function in (one for one in functions if one.node.lineno <= head and len(before) - tail < one.lines.stop):
        text = b"".join(after[function.lines.start - 1 : function.lines.stop - 1 + len(after) - len(before)])
        with suppress(SyntaxError, ValueError, MemoryError):
            match parse_code(b"if 1:\n" * text[:1].isspace() + text).body:
                case [ast.If(body=[node], orelse=[])] | [node]:
                    return function.node, node
    return None


def _lone_helpers(module: ast.Module, other: Tree) -> list[Function]:
    """Private functions that nothing in the other tree could refer to, and whose definition does nothing else."""
    code = [file.data for path, file in other.items() if path.endswith(".py")]
    return [
        node
        for node in module.body
        if isinstance(node, Function) and re.fullmatch(r"_[^\W_]\w*", node.name) and not node.decorator_list
        if not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node.args))
        if ">>>" not in (ast.get_docstring(node, clean=False) or "")
        if not any(node.name.encode() in data and re.search(rb"\b%b\b" % node.name.encode(), data) for data in code)
        if not any(node.name.encode().startswith(_prefixes(data)) for data in code)
    ]


@lru_cache(maxsize=1024)
def _prefixes(source: bytes) -> tuple[bytes, ...]:
    """The starts of private names that may be put together at run time, as in `"_on_" + event`."""
    everything = [b"_"] if re.search(rb"\b(globals|vars)\(\)[\[.]", source) else []
    return *everything, *re.findall(rb"""["'](_[^\W_]\w*)""", source)


def _same_outside_bodies(old: Any, new: Any, found: list[Edit]) -> bool:
    """The innermost functions whose bodies differ are added to `found`."""
    if type(old) is not type(new):
        return False
    if isinstance(old, list):
        return len(old) == len(new) and all(_same_outside_bodies(*pair, found) for pair in zip(old, new, strict=True))
    if not isinstance(old, ast.AST):
        return bool(old == new)
    fields = [name for name in old._fields if not (name == "body" and isinstance(old, Function))]
    if not all(_same_outside_bodies(getattr(old, name, None), getattr(new, name, None), found) for name in fields):
        return False
    if isinstance(old, Function):
        if _same_outside_bodies(old.body, new.body, inner := list[Edit]()):
            found += inner
            return True
        found.append(Edit(old, new))
        return _visible(old) == _visible(new)
    return True


@lru_cache(maxsize=256)
def _visible(function: Function) -> tuple[str | None, bool]:
    """What can be seen of a body without running it."""
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _own_nodes(function))
    return ast.get_docstring(function, clean=False), yields


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        yield node
        if not isinstance(node, Function | ast.Lambda):
            yield from _own_nodes(node)
