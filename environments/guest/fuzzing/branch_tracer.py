"""Runs a call on gold, and notes which branches it takes through the changed files and what it costs."""

from __future__ import annotations

import gc
import json
import resource
import signal
import sys
import time
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any, Literal, NamedTuple, NoReturn, Tuple

from ..calls.evaluate import observe

Arc = Tuple[int, int, int]
"""A file's number, and two of its lines that ran in turn. The second is 0 where a function returns."""

_MAX_EVENTS = 40_000
_MAX_SECONDS = 2
_MAX_BYTES = 192 << 20
# Costs are in traced events.
_COST_PER_CALL = 200
_COST_PER_CHARACTER = 3
_COST_OF_MEMORY_ERROR = 100_000


class Trace(NamedTuple):
    """What one call did."""

    arcs: frozenset[Arc]
    cost: int
    """In traced events, with an estimate for parsing the call."""
    ending: Literal["returns", "raises"] | None = None
    """None if the call is of no use: it hung, ran too long, or raised by accident."""
    outcome: str = ""
    """Its result, its output and the arguments that it changed, as a text to compare. Empty if it is of no use."""
    returns_callable: bool = False


class _Abandoned(BaseException):
    """Stops a call that runs too long. The project's `except Exception` does not catch it."""


class BranchTracer:
    """Runs calls within limits, and adds up their cost in `spent`.

    Creating one changes the process: it limits its memory, and makes `time.sleep` abandon the call.
    """

    def __init__(self, paths: list[str]) -> None:
        self.spent = 0
        self._file_numbers = {f"/work/{path}": number for number, path in enumerate(paths)}
        self._arcs: set[Arc] = set()
        self._events = 0
        self._entered_names: set[str] = set()
        signal.signal(signal.SIGALRM, self._abandon)
        time.sleep = self._abandon
        _limit_memory()

    def run(self, call: str) -> Trace:
        """Evaluate a call under the tracer."""
        self._arcs = set()
        self._events = 0
        observed = None
        with suppress(_Abandoned):
            signal.setitimer(signal.ITIMER_REAL, _MAX_SECONDS, 1)
            sys.settrace(self._on_call)
            try:
                observed = observe(call)
            finally:
                sys.settrace(None)
                signal.setitimer(signal.ITIMER_REAL, 0)
        cost = self._events + _COST_PER_CALL + _COST_PER_CHARACTER * len(call)
        self.spent += cost
        trace = Trace(frozenset(self._arcs), cost)
        if observed is None:
            return trace
        if str(observed.get("shown")).startswith("MemoryError"):
            self.spent += _COST_OF_MEMORY_ERROR
        kind, form = observed["kind"], observed.get("form")
        if self._events > _MAX_EVENTS or kind not in ("returns", "raises") or not observed.get("deliberate", True):
            return trace
        outcome = json.dumps([kind, form, observed.get("printed"), observed.get("mutated")])
        if kind == "raises":
            return trace._replace(ending="raises", outcome=outcome)
        return trace._replace(ending="returns", outcome=outcome, returns_callable=form == ["callable"])

    def functions_run(self) -> list[FunctionType]:
        """Return the project's functions that have the name of one that has run, by file and line."""
        gc.unfreeze()
        live = [candidate for candidate in gc.get_objects() if type(candidate) is FunctionType]
        gc.freeze()
        functions = [
            function
            for function in live
            if function.__code__.co_filename.startswith("/work/") and function.__code__.co_name in self._entered_names
        ]
        return sorted(functions, key=_position)

    def _abandon(self, *_: object) -> NoReturn:
        self._events = _MAX_EVENTS + 1
        raise _Abandoned

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        """Count the start of any function, and return a tracer for its lines if it is in a changed file."""
        code = frame.f_code
        self._events += 2
        if self._events > _MAX_EVENTS:
            self._abandon()
        self._entered_names.add(code.co_name)
        file = self._file_numbers.get(code.co_filename)
        if file is None:
            return None
        previous_line = code.co_firstlineno
        add_arc = self._arcs.add

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal previous_line
            line = 0 if event == "return" else frame.f_lineno
            add_arc((file, previous_line, line))
            previous_line = line
            self._events += 1
            if self._events > _MAX_EVENTS:
                self._abandon()
            return on_line

        return on_line


def _position(function: FunctionType) -> tuple[str, int, str]:
    return function.__code__.co_filename, function.__code__.co_firstlineno, function.__qualname__


def _limit_memory() -> None:
    """Let the process grow only so much.

    No event is traced while `list` drains an endless iterator. That must fail the call, and not the search.
    """
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[5]) * resource.getpagesize()
    with suppress(ValueError):  # The sandbox allows less.
        resource.setrlimit(resource.RLIMIT_DATA, (used + _MAX_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
