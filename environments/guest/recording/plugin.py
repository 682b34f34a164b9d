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
from typing import TYPE_CHECKING, Any

import pytest

from ..calls.canonical import ARGUMENT_WIDTH
from .call_sequence import CallSequence, RecordedStep
from .frames import claims_by_line, is_public_function, render_assertion, render_call
from .value_source import SourceWriter

if TYPE_CHECKING:
    from .messages import RecordedTestReply, RecordingReply

_RETURN_OPCODES = {dis.opmap.get(name) for name in ("RETURN_VALUE", "RETURN_CONST")}
_RESUMABLE_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MAX_NOTED_ARGUMENTS = 300
_MAX_TRACED_CALLS = 100
"""Calls of one function in one test whose lines are followed. More seldom reach anything new."""


class Recorder:
    """Traces each test with `sys.settrace`.

    Only the outermost call of a public function of the source becomes a step, since that is what the test itself
    called. Whatever cannot be written as source is left out, and no failure here may disturb the test.
    """

    def __init__(self, sources: set[str]) -> None:
        """`sources` are the absolute paths of the project's source files."""
        self._sources = sources
        self._lines: dict[str, set[int]] = defaultdict(set)
        self._function_indices: dict[tuple[str, int], int] = {}
        self._arguments: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._tests: dict[str, RecordedTestReply] = {}
        self._begin_test("")

    def _begin_test(self, test_file: str) -> None:
        self._test_file = test_file
        self._sequence = CallSequence()
        self._call_counts: Counter[CodeType] = Counter()
        self._resumable_frames: set[FrameType] = set()
        self._outermost_frame: FrameType | None = None
        self._pending_step: RecordedStep | None = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None]:
        """Trace one test, with its set-up and tear-down."""
        self._begin_test(str(item.fspath))
        sys.settrace(self._on_call)
        yield
        sys.settrace(None)
        indices = self._function_indices
        self._tests[item.nodeid] = {
            "calls": [{"code": code, "role": role} for code, role in self._sequence.snippets.items()],
            "functions": [indices.setdefault(_location(code), len(indices)) for code in self._call_counts],
        }

    def recording(self) -> RecordingReply:
        """Return all that was recorded."""
        return {
            "lines": {_relative(path): sorted(numbers) for path, numbers in self._lines.items()},
            "functions": list(self._function_indices),
            "arguments": [sorted(self._arguments[location]) for location in self._function_indices],
            "tests": self._tests,
        }

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        """Note the start of a function, and return the tracer for its lines, if any."""
        code = frame.f_code
        if code.co_filename not in self._sources:
            is_test_code = code.co_filename.startswith("/work/")
            return self._trace_test_code if is_test_code and not self._sequence.is_full else None
        self._call_counts[code] += 1
        is_traced = self._call_counts[code] <= _MAX_TRACED_CALLS
        if is_traced:
            with suppress(Exception):
                self._note_arguments(frame)
        if self._outermost_frame is None and is_public_function(frame) and not self._sequence.is_full:
            self._begin_step(frame)
            return self._trace_source
        return self._trace_source if is_traced else None

    def _trace_source(self, frame: FrameType, event: str, argument: object) -> Any:
        """Note a line of the source, or the end of the outermost call."""
        if event == "line":
            self._lines[frame.f_code.co_filename].add(frame.f_lineno)
        elif event == "return" and frame is self._outermost_frame:
            self._outermost_frame = None
            with suppress(Exception):
                self._end_step(frame, argument)
        return self._trace_source

    def _trace_test_code(self, frame: FrameType, event: str, argument: object) -> Any:
        """Cut snippets from an assertion that the test is about to make."""
        if event == "line" and self._outermost_frame is None:
            with suppress(Exception):
                claim = claims_by_line(frame.f_code.co_filename).get(frame.f_lineno)
                if claim and not self._sequence.is_full:
                    writer = SourceWriter(self._sources, self._sequence.expression_for)
                    for expression, role in render_assertion(claim, frame, writer, self._sequence):
                        self._sequence.cut_snippet(expression, writer.prelude, role)
        return self._trace_test_code

    def _note_arguments(self, frame: FrameType) -> None:
        """Note the numbers and strings that a function is given, also as the items of a container."""
        noted = self._arguments[_location(frame.f_code)]
        if len(noted) >= _MAX_NOTED_ARGUMENTS:
            return
        for value in frame.f_locals.values():  # On entry, a frame's locals are its arguments.
            is_container = type(value) in (list, tuple, set, dict)
            items = itertools.islice(value, _MAX_NOTED_ARGUMENTS) if is_container else [value]
            noted.update(ascii(item)[:ARGUMENT_WIDTH] for item in items if type(item) in (int, float, str, bytes))

    def _begin_step(self, frame: FrameType) -> None:
        """Write down the outermost call while its arguments are unchanged. A generator that resumes is no new call."""
        self._outermost_frame = frame
        self._pending_step = None
        if frame in self._resumable_frames:
            return
        if frame.f_code.co_flags & _RESUMABLE_FLAGS:
            self._resumable_frames.add(frame)
        with suppress(Exception):
            writer = SourceWriter(self._sources, self._sequence.expression_for)
            self._pending_step = RecordedStep(render_call(frame, writer, self._test_file), writer.prelude, None)

    def _end_step(self, frame: FrameType, result: object) -> None:
        """Cut a snippet for the outermost call and, if it returned, let later calls refer to its result."""
        step = self._pending_step
        if step is None:
            return
        code = frame.f_code
        is_resumable = frame in self._resumable_frames
        raised = not is_resumable and code.co_code[frame.f_lasti] not in _RETURN_OPCODES
        # The test passes, so it expects an exception that reaches it.
        self._sequence.cut_snippet(step.expression, step.prelude, "asserted" if raised else "made")
        if not raised and not is_resumable:
            if code.co_name == "__init__":
                result = frame.f_locals[code.co_varnames[0]]
            self._sequence.add_step(step._replace(result=result))


def _relative(path: str) -> str:
    return path[len("/work/") :]


def _location(code: CodeType) -> tuple[str, int]:
    return _relative(code.co_filename), code.co_firstlineno
