"""Small pytest plugins, each of which calls a part of `guest.suite` at the right moments."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..suite.rounds import run_rounds
from ..suite.stalling import ClockStaller

if TYPE_CHECKING:
    from ..runtime.messages import SuiteRequest
    from ..suite.cpu_time import Budget, Timeout
    from ..suite.tamper_detection import TamperDetector
    from .reporter import OutcomeReporter


class TamperPlugin:
    """Shows the detector each hook that is registered, and the end of each test."""

    def __init__(self, detector: TamperDetector) -> None:
        self._detector = detector

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        """Pass on the implementations of each hook that the plugin has."""
        for caller in manager.get_hookcallers(plugin) or ():
            for implementation in caller.get_hookimpls():
                self._detector.note_hook(caller.name, implementation.function)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        """Pass on the end of a test."""
        self._detector.after_test(nodeid)


class TimeoutPlugin:
    """Applies a request's `test_seconds`."""

    def __init__(self, timeout: Timeout) -> None:
        self._timeout = timeout

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Run the test's body under the timer."""
        with self._timeout.around(item.nodeid):
            yield


class BudgetPlugin:
    """Applies a request's `budget_seconds`."""

    def __init__(self, budget: Budget, reporter: OutcomeReporter) -> None:
        self._budget = budget
        self._reporter = reporter
        self._has_fixtures_up = False
        self._is_tearing_down = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Pass over a test that comes after the deadline. A canary always runs."""
        if self._is_tearing_down:
            return None
        if self._reporter.is_canary(item.nodeid) or self._budget.admits(item.nodeid):
            self._has_fixtures_up = True
            return None
        if self._has_fixtures_up:
            self._tear_down(item)
        return True

    def _tear_down(self, item: pytest.Item) -> None:
        """Skip a test as if it were the last, which ends the fixtures that the one before left up for it."""
        self._has_fixtures_up, self._is_tearing_down = False, True
        item.add_marker(pytest.mark.skip(reason="the time is up"), append=False)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        self._reporter.forget(item.nodeid)
        self._is_tearing_down = False


class RoundsPlugin:
    """Replaces pytest's loop over the tests by a request's `rounds`."""

    def __init__(self, request: SuiteRequest, reporter: OutcomeReporter) -> None:
        self._request = request
        self._reporter = reporter

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Run the rounds."""
        run_rounds(self._request, session.items, lambda item: item.nodeid, self._run)
        return True

    def _run(self, items: list[pytest.Item]) -> list[str]:
        for item, following in zip(items, [*items[1:], None]):
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        return [test for test, outcome in self._reporter.outcomes().items() if outcome["status"] == "passed"]


class StallingPlugin:
    """Applies a request's `stall_seconds`."""

    def __init__(self, sources: set[str], seconds: float) -> None:
        self._staller = ClockStaller(sources, seconds)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None]:
        """Stall one test."""
        with self._staller.around_test():
            yield

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Pass on a failure."""
        if report.failed:
            self._staller.note_failure(report.nodeid)
