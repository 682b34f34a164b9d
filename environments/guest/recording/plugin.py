"""A pytest plugin that records which source lines run, and the calls that tests make into the project."""

from __future__ import annotations

import dis
import inspect
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Generator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

import pytest

from ..calls.canonical import ARGUMENT_WIDTH
from .call_sequence import RecordedStep, Script
from .frames import assertions, is_entry, render_assertion, render_call
from .value_source import Rendering

_RETURNS = {dis.opmap.get(name) for name in ("RETURN_VALUE", "RETURN_CONST")}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOTED_ARGUMENTS = 300
_TRACED_CALLS = 100
"""Calls of one function in one test whose lines are followed. More seldom reach anything new."""


class Recorder:
    def __init__(self, sources: set[str]) -> None:
        self._sources = sources
        self._lines: dict[str, set[int]] = defaultdict(set)
        self._functions: dict[tuple[str, int], int] = {}
        self._arguments: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._tests: dict[str, dict[str, Any]] = {}
        self._begin("")

    def _begin(self, test_file: str) -> None:
        self._script, self._test_file = Script(), test_file
        self._entered: Counter[CodeType] = Counter()
        self._resumable: set[FrameType] = set()
        self._outermost: FrameType | None = None
        self._step: RecordedStep | None = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None]:
        self._begin(str(item.fspath))
        sys.settrace(self._on_call)
        yield
        sys.settrace(None)
        places = map(_place, self._entered)
        self._tests[item.nodeid] = {
            "calls": [{"code": code, "role": role} for code, role in self._script.calls.items()],
            "functions": [self._functions.setdefault(place, len(self._functions)) for place in places],
        }

    def recording(self) -> dict[str, Any]:
        lines = {path[len("/work/") :]: sorted(numbers) for path, numbers in self._lines.items()}
        arguments = [sorted(self._arguments[place]) for place in self._functions]
        return {"lines": lines, "functions": list(self._functions), "arguments": arguments, "tests": self._tests}

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if code.co_filename not in self._sources:
            return self._in_test if code.co_filename.startswith("/work/") and not self._script.full else None
        self._entered[code] += 1
        if self._entered[code] <= _TRACED_CALLS:
            with suppress(Exception):
                self._note_arguments(frame)
        if self._outermost is None and is_entry(frame) and not self._script.full:
            self._enter(frame)
            return self._in_source
        return self._in_source if self._entered[code] <= _TRACED_CALLS else None

    def _in_source(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            self._lines[frame.f_code.co_filename].add(frame.f_lineno)
        elif event == "return" and frame is self._outermost:
            self._outermost = None
            with suppress(Exception):
                self._leave(frame, argument)
        return self._in_source

    def _in_test(self, frame: FrameType, event: str, argument: object) -> Any:
        # Whatever cannot be rendered is left out. The test must go on undisturbed.
        with suppress(Exception):
            claim = assertions(frame.f_code.co_filename).get(frame.f_lineno) if event == "line" else None
            if claim and self._outermost is None and not self._script.full:
                rendering = Rendering(self._sources, self._script.origin)
                for expression, role in render_assertion(claim, frame, rendering, self._script):
                    self._script.keep(expression, rendering.prelude, role)
        return self._in_test

    def _note_arguments(self, frame: FrameType) -> None:
        seen = self._arguments[_place(frame.f_code)]
        # On entry, a frame's locals are its arguments.
        for whole in frame.f_locals.values() if len(seen) < _NOTED_ARGUMENTS else ():
            parts = itertools.islice(whole, _NOTED_ARGUMENTS) if type(whole) in (list, tuple, set, dict) else [whole]
            seen.update(ascii(part)[:ARGUMENT_WIDTH] for part in parts if type(part) in (int, float, str, bytes))

    def _enter(self, frame: FrameType) -> None:
        self._outermost, self._step = frame, None
        if frame in self._resumable:
            return
        if frame.f_code.co_flags & _SUSPENDS:
            self._resumable.add(frame)
        with suppress(Exception):
            rendering = Rendering(self._sources, self._script.origin)
            self._step = RecordedStep(render_call(frame, rendering, self._test_file), rendering.prelude, None)

    def _leave(self, frame: FrameType, result: object) -> None:
        if self._step is None:
            return
        code, suspends = frame.f_code, frame in self._resumable
        raised = not suspends and code.co_code[frame.f_lasti] not in _RETURNS
        # The test passes, so it expects an exception that reaches it.
        self._script.keep(self._step.expression, self._step.prelude, "asserted" if raised else "made")
        if not raised and not suspends:
            made = frame.f_locals[code.co_varnames[0]] if code.co_name == "__init__" else result
            self._script.add(self._step._replace(result=made))


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_filename[len("/work/") :], code.co_firstlineno
