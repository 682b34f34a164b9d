"""A pytest plugin that stalls each test while it measures time, as a busy machine would."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Generator
from types import FrameType

import pytest

_CLOCKS = {"now", "utcnow", "time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"}
_STALL_SECONDS = 1.0
_STALLED_READS = (2, 3)
"""Which of a test's reads of a clock come late. One read alone measures nothing."""


class Stalling:
    """It only watches the clocks, since libraries that fake the time patch the real functions."""

    def __init__(self, sources: set[str], seconds: float) -> None:
        self._sources, self._seconds_left = sources, seconds
        self._reads, self._stalled = 0, False
        self._failed: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None]:
        self._reads, self._stalled = 0, False
        sys.setprofile(self._on_event if self._seconds_left > 0 else None)
        yield
        sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, function: object) -> None:
        if event == "c_call" and getattr(function, "__name__", None) in _CLOCKS:
            path = frame.f_code.co_filename
            if path == "<timeit-src>" or (path.startswith("/work/") and path not in self._sources):
                self._reads += 1
                if self._reads in _STALLED_READS:
                    self._stalled, self._seconds_left = True, self._seconds_left - _STALL_SECONDS
                    time.sleep(_STALL_SECONDS)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._stalled:
            self._failed.add(report.nodeid)
            with open("/out/stalled.json", "w") as file:  # Each time, since a cap may end the run.
                json.dump({"failed": sorted(self._failed)}, file)
