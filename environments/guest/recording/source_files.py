"""Reads the source files of the code that is being traced, each of them once."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from types import CodeType


@functools.lru_cache(maxsize=None)
def file_text(path: str) -> str:
    """Return a source file's text, or none if it cannot be read."""
    return "".join(linecache.getlines(path))


@functools.lru_cache(maxsize=None)
def syntax_tree(path: str) -> ast.Module:
    """Parse a source file. The tree is cached, so it must not be changed."""
    return ast.parse(file_text(path))


def qualified_name(code: CodeType) -> str:
    """Return a function's dotted name within its module. That of a nested function has `<locals>` in it."""
    # Code objects have this name only from Python 3.11 on.
    return getattr(code, "co_qualname", "") or _names_by_line(code.co_filename).get(code.co_firstlineno, "<locals>")


@functools.lru_cache(maxsize=None)
def _names_by_line(path: str) -> dict[int, str]:
    return dict(_functions_within(syntax_tree(path), ""))


def _functions_within(parent: ast.AST, prefix: str) -> Iterator[tuple[int, str]]:
    """Yield the first line and the dotted name of each function and method, but of no nested function."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield min(part.lineno for part in (node, *node.decorator_list)), prefix + node.name
        elif isinstance(node, ast.stmt):
            yield from _functions_within(node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix)
