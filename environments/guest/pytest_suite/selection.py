"""A pytest plugin that runs only the requested tests, in the requested order."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..rules.ids import TestId
from ..suite.selection import Selection, limit_hypothesis
from .versions import PathFilter

if TYPE_CHECKING:
    from ..runtime.messages import SuiteRequest
    from ..suite.monitor import RunMonitor


class SelectionPlugin(PathFilter):
    """Applies a request's `modules`, `narrow` and `deciding`, and its `Selection`."""

    def configure(self, request: SuiteRequest, monitor: RunMonitor) -> None:
        """Take the request. A warm parent registers the plugin before there is one."""
        modules = [Path("/work", module) for module in request["modules"]]
        self._collected_paths = {path for module in modules for path in (module, *module.parents)}
        self._selection = Selection(request)
        self._deciding = set(request.get("deciding", ()))
        self._collected_names = _classes_and_functions(request["only"] or ()) if request.get("narrow") else None
        self._monitor = monitor
        self._session: pytest.Session | None = None

    def collects(self, path: Path) -> bool:
        """Skip every file and folder that does not lead to a requested module."""
        return path in self._collected_paths

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[Any] | None:
        """In a narrow run, skip every class and function that holds no requested test."""
        if self._collected_names is None or TestId.of(collector.nodeid, name) in self._collected_names:
            return None
        return []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Once the project's own hooks have had their say, drop the tests that were not requested and sort the rest."""
        yield
        items[:] = [item for item in items if self._selection.includes(item.nodeid)]
        items.sort(key=lambda item: self._selection.rank(item.nodeid))
        for item in items:
            limit_hypothesis(getattr(item, "function", None))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None]:
        """Let the monitor note what would make a partial run untrustworthy."""
        self._session = session
        with self._monitor.around_all_tests():
            yield

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """End the run when a deciding test fails."""
        if self._session and report.failed and report.nodeid in self._deciding:
            self._session.shouldfail = "one failure decides"


def _classes_and_functions(tests: Iterable[str]) -> set[str]:
    """Return the ids of these tests' functions, and of the classes around them."""
    ids: set[str] = set()
    for function in {TestId(test).function for test in tests}:
        names = function.names
        ids.update(TestId.of(function.path, *names[:depth]) for depth in range(1, len(names) + 1))
    return ids
