"""Stalling each test while it measures time, as a busy machine would."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

from .monitor import write_output

if TYPE_CHECKING:
    from ..runtime.messages import StalledReply

_CLOCKS = {"now", "utcnow", "time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"}
_STALL_SECONDS = 1.0
_STALLED_READS = (2, 3)
"""Which of a test's reads of a clock are delayed. The first is not, since one read alone measures nothing."""


class ClockStaller:
    """Sleeps before a test's reads of a clock, for `seconds` in all.

    It watches the calls with a profiler and replaces no clock, since libraries that fake the time patch the real ones.
    """

    def __init__(self, sources: set[str], seconds: float) -> None:
        self._sources = sources
        self._seconds_left = seconds
        self._reads = 0
        self._stalled = False
        self._failed: set[str] = set()

    @contextmanager
    def around_test(self) -> Iterator[None]:
        """Watch one test, if there is time left to stall it."""
        self._reads = 0
        self._stalled = False
        sys.setprofile(self._on_event if self._seconds_left > 0 else None)
        yield
        sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, function: object) -> None:
        """Count the reads of a clock by the tests' own code or by `timeit`, and delay some."""
        if event == "c_call" and getattr(function, "__name__", None) in _CLOCKS:
            path = frame.f_code.co_filename
            if path == "<timeit-src>" or (path.startswith("/work/") and path not in self._sources):
                self._reads += 1
                if self._reads in _STALLED_READS:
                    self._stalled = True
                    self._seconds_left -= _STALL_SECONDS
                    time.sleep(_STALL_SECONDS)

    def note_failure(self, test: str) -> None:
        """Add a stalled test that failed to `stalled.json` at once, since a limit may end the run."""
        if self._stalled:
            self._failed.add(test)
            reply: StalledReply = {"failed": sorted(self._failed)}
            write_output("stalled.json", reply)
