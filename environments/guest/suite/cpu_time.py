"""Limits on CPU time: a budget for all the tests of a run, and a timeout for each."""

from __future__ import annotations

import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WALL_OVER_CPU = 3
_LEAST_WALL_SECONDS = 10
_BUSY_SHARE = 0.25
"""A test that computes for more than this share of the time does not count as waiting."""


def cpu_seconds() -> float:
    """Return the CPU time that this process and its finished children have used."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _wall_clock() -> float:
    """Read a clock that tests which freeze the time leave alone."""
    return os.times().elapsed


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
    """Stops a test that computes or waits for too long, so that one that never ends does not cost the whole suite.

    `fail` raises the runner's exception for a failed test. With no `seconds` of CPU time, no test is stopped.
    """

    def __init__(self, seconds: float, fail: Callable[[str], object]) -> None:
        self._seconds = seconds
        self._wall_seconds = max(_WALL_OVER_CPU * seconds, _LEAST_WALL_SECONDS)
        self._fail = fail
        self.stopped: set[str] = set()

    @contextmanager
    def around(self, test: str) -> Iterator[None]:
        """Run a test under timers that fail it."""
        if not self._seconds:
            yield
            return
        began, cpu_at_start = _wall_clock(), cpu_seconds()

        def stop(signal_number: int, _: object) -> None:
            if signal_number == signal.SIGALRM and test not in self.stopped:
                if cpu_seconds() - cpu_at_start > _BUSY_SHARE * (_wall_clock() - began):
                    return  # It is computing, so its CPU time decides.
                # What made this test hang will make others hang too.
                self._wall_seconds = max(self._wall_seconds / 2, _LEAST_WALL_SECONDS)
            self.stopped.add(test)
            self._fail(f"stopped after {self._seconds:g} s of CPU time, or a long wait")

        signal.signal(signal.SIGPROF, stop)
        signal.signal(signal.SIGALRM, stop)
        # They fire every second, in case the test catches the failure.
        signal.setitimer(signal.ITIMER_PROF, self._seconds, 1)
        signal.setitimer(signal.ITIMER_REAL, self._wall_seconds, 1)
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
