"""Limits on CPU time: a budget for all the tests of a run, and a timeout for each."""

from __future__ import annotations

import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def cpu_seconds() -> float:
    """Return the CPU time that this process and its finished children have used."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Budget:
    """Decides which tests may still start. The first test sets the deadline, and with no `seconds` there is none."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = 0.0
        self.unstarted: list[str] = []

    def admits(self, test: str) -> bool:
        """Say whether the test may start, and note it if not."""
        now = cpu_seconds()
        self._deadline = self._deadline or now + self._seconds
        if self._seconds and now >= self._deadline:
            self.unstarted.append(test)
            return False
        return True

    def leave_at_least(self, share: float) -> None:
        """Move the deadline, if less than this share of the budget is left."""
        if self._deadline:
            self._deadline = max(self._deadline, cpu_seconds() + share * self._seconds)


class Timeout:
    """Stops a test that exceeds its CPU time, so that one endless loop does not cost the whole suite.

    `fail` raises the runner's exception for a failed test. With no `seconds`, no test is stopped. With `wall_seconds`,
    one that waits that long is stopped too.
    """

    def __init__(self, seconds: float, fail: Callable[[str], object], wall_seconds: float = 0) -> None:
        self._seconds = seconds
        self._wall_seconds = wall_seconds
        self._fail = fail
        self.stopped: set[str] = set()

    @contextmanager
    def around(self, test: str) -> Iterator[None]:
        """Run a test under a timer that fails it."""

        def stop(*_: object) -> None:
            self.stopped.add(test)
            self._fail(f"stopped after {self._seconds:g} s of CPU time")

        if not self._seconds:
            yield
            return
        signal.signal(signal.SIGPROF, stop)
        signal.setitimer(signal.ITIMER_PROF, self._seconds, 1)  # It fires every second, in case the test catches it.
        if self._wall_seconds:
            signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, self._wall_seconds, 1)
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)
        if self._wall_seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
