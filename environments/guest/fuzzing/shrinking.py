"""Smaller calls, the boldest cut first. None empties a value, so each is still the same kind of input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from .call_parts import Snippet
from .string_mutators import TOKEN


def reductions(snippet: Snippet) -> Iterator[Snippet]:
    for code in _cuts(snippet):
        with suppress(SyntaxError, ValueError):
            yield Snippet(code)


def _cuts(snippet: Snippet) -> Iterator[str]:
    for start, end in reversed(snippet.statements):
        yield snippet.replaced((start, end + 1, ""))
    for line in snippet.imports:
        yield snippet.code.replace(f"{line}\n", "", 1)
    for part in sorted(snippet.parts, key=lambda one: one.start - one.end):
        for value in _smaller(part.value):
            yield snippet.replaced((part.start, part.end, repr(value)))


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, str):
        yield from map("".join, _without_runs(TOKEN.findall(value)))
    elif isinstance(value, dict):
        yield from map(dict, _without_runs(list(value.items())))
    elif isinstance(value, list) or (isinstance(value, tuple) and len(value) > 3):
        yield from map(type(value), _without_runs(value))


def _without_runs(items: Sequence[Any]) -> Iterator[list[Any]]:
    size = len(items) // 2
    while size:
        yield from ([*items[:start], *items[start + size :]] for start in range(0, len(items), size))
        size //= 2
