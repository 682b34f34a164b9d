"""Running the loaded tests as a request asks, in place of the project's runner."""

from __future__ import annotations

import itertools
import random
import sys
import unittest
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ..suite.rounds import run_rounds
from ..suite.selection import Selection, limit_hypothesis
from ..suite.stalling import ClockStaller
from .canaries import Canaries
from .results import OutcomeRecorder, method_of

if TYPE_CHECKING:
    from ..rules.junit import Status
    from ..runtime.messages import UnittestRequest
    from ..suite.coverage_map import CoverageMapper
    from ..suite.monitor import RunMonitor
    from .loading import Test

_DJANGO_CASES = "django.test.testcases"
_SHARE_OF_LAST_TESTS = 0.25
"""The part of a budget that is always left for the tests that must run last."""


class TestRun:
    """One run of the tests. It must be made before the project's code loads, since a coverage map counts that too."""

    def __init__(self, request: UnittestRequest, monitor: RunMonitor) -> None:
        self._request = request
        self._monitor = monitor
        self._mapper: CoverageMapper | None = None
        if request.get("map"):
            from ..suite.coverage_map import CoverageMapper

            self._mapper = CoverageMapper(request["map"])
        seconds = request.get("stall_seconds")
        self._staller = ClockStaller(monitor.sources, seconds) if seconds else None
        self.recorder = OutcomeRecorder()

    def run(self, loaded: list[Test]) -> dict[str, Status]:
        """Run those of the tests that were requested, and return the canaries' statuses."""
        request, selection = self._request, Selection(self._request)
        tests = [test for test in loaded if selection.includes(test.id)]
        if request.get("order") or request.get("first"):
            tests.sort(key=lambda test: (_must_run_last(type(test.case)), selection.rank(test.id)))
        for test in tests:
            limit_hypothesis(method_of(test.case))
        if self._mapper:
            self._mapper.write_map(lambda: self._run_tests(tests))
        if request.get("rounds"):
            run_rounds(request, tests, lambda test: test.id, self._run_tests)
            return {}
        canaries = Canaries(request.get("canaries", ()), request["targets"], tests)
        with self._monitor.around_all_tests():
            self._run_tests(self._schedule(tests, canaries))
        return canaries.take_statuses(self.recorder)

    def _schedule(self, tests: list[Test], canaries: Canaries) -> Iterator[Test]:
        """Yield each test and canary when its turn comes, until the budget is spent or a test decides."""
        budget, deciding = self._monitor.budget, set(self._request.get("deciding", ()))
        reached_last_tests = False
        for cls, group in itertools.groupby(tests, lambda test: type(test.case)):
            if _must_run_last(cls) and not reached_last_tests:
                reached_last_tests = True
                budget.leave_at_least(_SHARE_OF_LAST_TESTS)
            for test in filter(lambda test: budget.admits(test.id), group):
                yield test
                if test.id in deciding and self.recorder.has_status(test.id, "failed"):
                    return
            yield from canaries.after_class(cls, self.recorder)
        yield from canaries.remaining()

    def _run_tests(self, tests: Iterable[Test]) -> list[str]:
        """Run the tests with their classes' and modules' fixtures, and return those that passed."""
        suite = _LazySuite(self._cases(tests))
        while True:
            try:
                suite.run(self.recorder)
                break
            except (Exception, SystemExit) as error:  # unittest lets a few through. The suite goes on from there.
                self.recorder.fail_current(error)
        return [test for test in self.recorder.outcomes if self.recorder.has_status(test, "passed")]

    def _cases(self, tests: Iterable[Test]) -> Iterator[unittest.TestCase]:
        """Hand unittest one case at a time. It asks for the next when it has run that one."""
        for test in tests:
            random.seed(0)
            self.recorder.begin(test.id, test.case)
            with ExitStack() as stack:
                stack.enter_context(self._monitor.timeout.around(test.id))
                if self._staller:
                    stack.enter_context(self._staller.around_test())
                if self._mapper:
                    stack.enter_context(_mapped(self._mapper, test, self.recorder))
                yield test.case
            self.recorder.end()
            self._monitor.tamper_detector.after_test(test.id)
            if self._staller and self.recorder.has_status(test.id, "failed"):
                self._staller.note_failure(test.id)
        self.recorder.end_all()


class _LazySuite(unittest.TestSuite):
    """A suite whose cases come from an iterator."""

    _cleanup = False

    def __init__(self, cases: Iterator[unittest.TestCase]) -> None:
        super().__init__()
        self._cases = cases

    def __iter__(self) -> Iterator[unittest.TestCase]:
        return self._cases


@contextmanager
def _mapped(mapper: CoverageMapper, test: Test, recorder: OutcomeRecorder) -> Iterator[None]:
    """Count for a test what runs from its own start on. What runs between two tests is a fixture of both."""
    from ..suite.coverage_map import Fixture

    cls = type(test.case)
    if {cls.setUpClass.__module__, cls.tearDownClass.__module__} != {unittest.TestCase.__module__}:
        mapper.note_link(test.id, f"{cls.__module__}.{cls.__qualname__}")
    if any(hasattr(sys.modules.get(cls.__module__), name) for name in ("setUpModule", "tearDownModule")):
        mapper.note_link(test.id, cls.__module__)
    before = mapper.owner if isinstance(mapper.owner, Fixture) else Fixture("before all")
    after = Fixture(f"after {test.id}")
    mapper.note_use(test.id, before)
    mapper.note_use(test.id, after)
    mapper.count_for(test.id)  # So that the map lists it in its turn, even if its class's set-up skips it.
    mapper.count_for(before)
    recorder.on_start = lambda: mapper.count_for(test.id)
    yield
    mapper.count_for(after)


def _must_run_last(cls: type) -> bool:
    """Say whether a class's tests empty the database, as those of Django's `TransactionTestCase` do."""
    bases = {base.__name__ for base in cls.__mro__ if base.__module__ == _DJANGO_CASES}
    return "TransactionTestCase" in bases and "TestCase" not in bases
