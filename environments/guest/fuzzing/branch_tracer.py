"""Runs a call on gold, and notes the branches that it takes through the changed files and what it costs."""

from __future__ import annotations

import gc
import inspect
import json
import re
import resource
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any, NamedTuple, NoReturn

from ..calls.evaluate import observe
from .input_validity import Signature

_MOST_EVENTS, _MOST_SECONDS = 40_000, 2
_MOST_BYTES = 192 << 20
_CALL_COST, _CHARACTER_COST, _EXHAUSTION_COST = 200, 3, 100_000


class Trace(NamedTuple):
    outcome: str
    """Empty unless the call returned, or raised on purpose."""
    arcs: frozenset[tuple[int, int, int]]
    """A file's number, and two lines that ran in turn."""
    cost: int
    """In traced events, with what parsing the call takes."""


class _Abandoned(BaseException):
    pass


class Tracer:
    def __init__(self, paths: list[str]) -> None:
        self._files = {f"/work/{path}": number for number, path in enumerate(paths)}
        self._arcs: set[tuple[int, int, int]] = set()
        self._events = self.spent = 0
        self._entered: set[str] = set()
        signal.signal(signal.SIGALRM, self._abandon)
        time.sleep = self._abandon
        _bound_memory()

    def _abandon(self, *_: object) -> NoReturn:
        self._events = _MOST_EVENTS + 1
        raise _Abandoned

    def run(self, call: str) -> Trace:
        self._arcs, self._events, seen = set(), 0, {"kind": "hangs"}
        with suppress(_Abandoned):
            signal.setitimer(signal.ITIMER_REAL, _MOST_SECONDS, 1)
            sys.settrace(self._on_call)
            try:
                seen = observe(call)
            finally:
                sys.settrace(None)
                signal.setitimer(signal.ITIMER_REAL, 0)
        cost = self._events + _CALL_COST + _CHARACTER_COST * len(call)
        self.spent += cost + _EXHAUSTION_COST * str(seen.get("shown")).startswith("MemoryError")
        usable = self._events <= _MOST_EVENTS and seen["kind"] in ("returns", "raises") and seen.get("deliberate", True)
        outcome = json.dumps([seen.get(name) for name in ("kind", "form", "printed", "mutated")]) if usable else ""
        return Trace(outcome, frozenset(self._arcs), cost)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        self._events += 2
        if self._events > _MOST_EVENTS:
            self._abandon()
        self._entered.add(code.co_name)
        if (file := self._files.get(code.co_filename)) is None:
            return None
        last, add = code.co_firstlineno, self._arcs.add

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal last
            line = 0 if event == "return" else frame.f_lineno
            add((file, last, line))
            last, self._events = line, self._events + 1
            return on_line if self._events <= _MOST_EVENTS else self._abandon()

        return on_line

    def functions(self) -> list[FunctionType]:
        """The project's, that have run."""
        gc.unfreeze()
        found = [one for one in gc.get_objects() if type(one) is FunctionType]
        gc.freeze()
        found = [one for one in found if one.__code__.co_filename.startswith("/work/")]
        found = [one for one in found if one.__code__.co_name in self._entered]
        return sorted(found, key=lambda one: (one.__code__.co_filename, one.__code__.co_firstlineno, one.__qualname__))


def _bound_memory() -> None:
    """No event is traced while `list` drains an endless iterator. That must fail the call, and not the search."""
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[5]) * resource.getpagesize()
    with suppress(ValueError):  # The sandbox allows less.
        resource.setrlimit(resource.RLIMIT_DATA, (used + _MOST_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def signatures(functions: Collection[FunctionType]) -> dict[str, Signature]:
    """By the name that a call would use."""
    found = {}
    for function in functions:
        *owners, name = function.__qualname__.split(".")
        doc = function.__doc__ or ""
        if name == "__init__" and owners:
            name, doc = owners[-1], f"{doc} {getattr(function.__globals__.get(owners[0]), '__doc__', '')}"
        with suppress(TypeError, ValueError):
            parameters = [one for one in inspect.signature(function).parameters.values() if one.name[0] != "_"]
            defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
            prose = " ".join(re.sub(r"(?s)>>>.*?(\n\s*\n|$)", "", str(doc)).lower().split())
            named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
            takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
            names = [one.name for one in named if one.name not in ("self", "cls")]
            found[name] = Signature(names, defaults, prose, takes_any)
    return found
