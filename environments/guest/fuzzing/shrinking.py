"""Proposes smaller forms of a call. None empties a value, so each is still the same kind of input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from .call_parts import Snippet
from .string_mutators import TOKEN


def smaller_snippets(snippet: Snippet) -> Iterator[Snippet]:
    """Yield the snippet without a statement, without an import, or with a shorter literal, largest cuts first."""
    for code in _cuts(snippet):
        with suppress(SyntaxError, ValueError):
            yield Snippet(code)


def _cuts(snippet: Snippet) -> Iterator[str]:
    for start, end in reversed(snippet.statements):
        yield snippet.replaced((start, end + 1, ""))
    for line in snippet.imports:
        yield snippet.code.replace(f"{line}\n", "", 1)
    longest_first = sorted(snippet.parts, key=lambda part: part.start - part.end)
    for part in longest_first:
        for value in _smaller_values(part.value):
            yield snippet.replaced((part.start, part.end, repr(value)))


def _smaller_values(value: Any) -> Iterator[Any]:
    """Yield a text or a container with some of its items left out. A short tuple is a record, and stays whole."""
    if isinstance(value, str):
        yield from map("".join, _without_runs(TOKEN.findall(value)))
    elif isinstance(value, dict):
        yield from map(dict, _without_runs(list(value.items())))
    elif isinstance(value, list) or (isinstance(value, tuple) and len(value) > 3):
        yield from map(type(value), _without_runs(value))


def _without_runs(items: Sequence[Any]) -> Iterator[list[Any]]:
    """Yield the items without each half in turn, then without each quarter, and so on down to single items."""
    size = len(items) // 2
    while size:
        for start in range(0, len(items), size):
            yield [*items[:start], *items[start + size :]]
        size //= 2
