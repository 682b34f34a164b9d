"""The object that observed tests know as `_flywheel`. It writes one line of `transcripts.jsonl` for each of them."""

from __future__ import annotations

import builtins
import inspect
import itertools
import json
import os
import signal
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from time import process_time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from ..calls.frozen_clock import ChanceDetector, stop_clock
from .forms import describe_error, describe_value, is_data, vary_chance
from .tracing import ChangeTracer

if TYPE_CHECKING:
    from ..runtime.messages import ObservationReply, ObservingRequest, TranscriptReply

T = TypeVar("T")

NAME = "_flywheel"
TRANSCRIPTS = "transcripts.jsonl"
_MOST_REPORTS = 120
_MOST_ITERATED = 60
_FIXTURE_SECONDS = 10
"""How much longer than a test its fixtures may wait."""
_write, _dumps = os.write, json.dumps
"""Kept here, since a test may replace them with mocks."""


class _Stop(BaseException):
    """Ends an observed test that hangs, or that has reported enough."""


class Transcriber:
    """Collects the reports of each observed test. A report's key is its statement's line, with a count if it repeats.

    A test that a fixture's parameters run several times has one transcript, which is written again after each run.
    """

    def __init__(self, request: ObservingRequest) -> None:
        self._request = request
        self._file = os.open(f"/out/{TRANSCRIPTS}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._tracer = ChangeTracer(request["trace"]) if request["trace"] else None
        self._transcript: TranscriptReply = {"index": -1, "reports": {}, "seconds": 0}
        self._counts: Counter[str] = Counter()
        self._line = 0
        self._result: ObservationReply | None = None
        self._last_ended = 0.0
        self._hangs = 0
        self._chance = ChanceDetector(request["vary_chance"], clocks=False)
        stop_clock()
        signal.signal(signal.SIGVTALRM, self._on_timer)
        setattr(builtins, NAME, self)

    @contextmanager
    def test(self, index: int) -> Iterator[None]:
        """Run the body of one observed test under the time limits, and write its transcript."""
        if index != self._transcript["index"]:
            self._transcript = {"index": index, "reports": {}, "seconds": 0}
            self._counts.clear()
        began = self._last_ended or process_time()  # So that the time of its fixtures counts.
        if self._request["vary_chance"]:
            vary_chance()
        self._chance.drawn = False
        self._set_timers(self._request["seconds"], self._request["wait_seconds"])
        if self._tracer:
            self._tracer.start()
        try:
            with suppress(_Stop):
                yield
        finally:
            self._set_timers(0, 0)
            self._line = 0
            if self._tracer:
                self._tracer.stop()
                self._transcript.setdefault("traces", []).append(self._tracer.take())
            self._last_ended = process_time()
            self._transcript["seconds"] += self._last_ended - began
            self._write_transcript()
            if self._hangs >= self._request["hangs"]:
                os._exit(1)
            grace = 0 if self._transcript.get("hangs") else _FIXTURE_SECONDS
            self._set_alarm(self._request["wait_seconds"] + grace, self._give_up)

    @contextmanager
    def step(self, line: int) -> Iterator[None]:
        """Run one statement, report its result or its exception, and go on either way."""
        if len(self._transcript["reports"]) >= _MOST_REPORTS:
            raise _Stop
        outer = self._line
        self._move_to(line)
        self._result = None
        try:
            yield
            self._report(str(line), self._result or {"kind": "returns", "shown": "None"})
        except _Stop:
            raise
        except BaseException as error:
            self._report(str(line), describe_error(error))
        finally:
            self._result = None
            self._move_to(outer)

    def result(self, value: object) -> None:
        """Take the value of a statement that is an expression. An iterator is read, since nothing else will."""
        if isinstance(value, Iterator):
            value = list(itertools.islice(value, _MOST_ITERATED))
        self._result = describe_value(value)

    def assigned(self, value: T) -> T:
        """Take the value that a statement assigns, unless looking at it could change it."""
        self._result = describe_value(value) if is_data(value) else {"kind": "returns", "shown": "an object"}
        return value

    def see(self, value: object, relation: str) -> None:
        """Report what an assertion computed within a helper, a callback or a block that expects an exception."""
        self._report_inner(relation, describe_value(value))

    @contextmanager
    def raised(self) -> Iterator[SimpleNamespace]:
        """Stand in for `pytest.raises` and `assertRaises`: report the block's exception, or that it had none."""
        caught = SimpleNamespace(value=None, exception=None, type=None, match=lambda pattern: True)
        try:
            yield caught
            self._report_inner("raises", {"kind": "returns", "shown": "no exception"})
        except _Stop:
            raise
        except BaseException as error:
            caught.value = caught.exception = error
            caught.type = type(error)
            self._report_inner("raises", describe_error(error))

    @contextmanager
    def warned(self) -> Iterator[list[warnings.WarningMessage]]:
        """Stand in for `pytest.warns` and `assertWarns`: report whether the block warned."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield caught
        self.see(bool(caught), "truth")

    def members(self, variables: Mapping[str, Any]) -> None:
        """List what could be looked at after the test: each variable that is data, and the others' public members."""
        found = self._transcript.setdefault("members", {})
        for name, value in variables.items():
            with suppress(Exception):
                found[name] = [] if is_data(value) or isinstance(value, type) else list(_members_of(value))

    def _report_inner(self, relation: str, observation: ObservationReply) -> None:
        if self._line and len(self._transcript["reports"]) < _MOST_REPORTS:
            self._report(f"{self._line}:{relation}", observation)

    def _report(self, place: str, observation: ObservationReply) -> None:
        if self._chance.drawn:
            observation["varies"] = True
        self._counts[place] += 1
        count = self._counts[place]
        self._transcript["reports"][place if count == 1 else f"{place}#{count}"] = observation

    def _move_to(self, line: int) -> None:
        self._line = line
        if self._tracer:
            self._tracer.step = line

    def _set_timers(self, seconds: float, wait_seconds: float) -> None:
        """Start the timers, or with 0 stop them. They repeat, in case the code under test catches everything."""
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
        self._set_alarm(wait_seconds, self._on_timer)

    def _set_alarm(self, seconds: float, handler: Callable[[int, object], None]) -> None:
        if self._request["wait_seconds"]:
            with suppress(ValueError):  # The test runs in another thread.
                signal.signal(signal.SIGALRM, handler)
                signal.setitimer(signal.ITIMER_REAL, seconds, seconds)

    def _on_timer(self, signal_number: int, frame: object) -> None:
        self._hangs += 1
        if self._hangs >= self._request["hangs"]:
            self._give_up(signal_number, frame)
        self._transcript["hangs"] = True
        raise _Stop

    def _give_up(self, signal_number: int, frame: object) -> None:
        """End the run, and blame the last test. What that left behind may keep a fixture or a loop from closing."""
        self._transcript["hangs"] = True
        self._write_transcript()
        os._exit(1)

    def _write_transcript(self) -> None:
        _write(self._file, f"{_dumps(self._transcript)}\n".encode())


def _members_of(value: object) -> Iterator[str]:
    """Yield an object's public attributes, and with brackets the plain methods that need no argument."""
    for name in (name for name in dir(value) if not name.startswith("_")):
        member = inspect.getattr_static(value, name, None)
        if not inspect.isfunction(member):
            yield name
        elif member.__code__.co_argcount - len(member.__defaults__ or ()) == 1 and not inspect.iscoroutinefunction(
            member
        ):
            yield f"{name}()"
