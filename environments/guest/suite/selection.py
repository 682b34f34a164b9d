"""A pytest plugin that runs only the requested tests, and notes what would make such a partial run untrustworthy."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..rules.ids import TestId
from ..runtime.loaded_modules import is_project_module
from .shared_state import SharedState

if TYPE_CHECKING:
    from ..runtime.messages import SuiteRequest

_MOST_EXAMPLES = 100


class SelectionPlugin:
    """Applies a request's `modules`, `only`, `without`, `narrow`, `first`, `deciding` and `watched`."""

    def configure(self, request: SuiteRequest) -> None:
        """Take the request. A warm parent registers the plugin before there is one."""
        modules = [Path("/work", module) for module in request["modules"]]
        self._collected_paths = {path for module in modules for path in (module, *module.parents)}
        self._only = None if request["only"] is None else set(request["only"])
        self._without = set(request["without"])
        self._first = set(request.get("first", ()))
        self._deciding = set(request.get("deciding", ()))
        self._watched = request.get("watched", ())
        self._collected_names = _classes_and_functions(self._only or ()) if request.get("narrow") else None
        self._session: pytest.Session | None = None
        self.changed_state: dict[str, str] = {}
        """With watched files: the shared state that the tests changed."""
        self.unloaded: list[str] = []
        """The watched files that were not imported."""

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Skip every file and folder that does not lead to a requested module."""
        return None if collection_path in self._collected_paths else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[Any] | None:
        """In a narrow run, skip every class and function that holds no requested test."""
        if self._collected_names is None or TestId.of(collector.nodeid, name) in self._collected_names:
            return None
        return []

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Drop the tests that were not requested, and move those of `first` to the front."""
        if self._only is not None:
            items[:] = [item for item in items if item.nodeid in self._only or TestId(item.nodeid).path in self._only]
        items[:] = [item for item in items if item.nodeid not in self._without]
        items.sort(key=lambda item: item.nodeid not in self._first)
        for item in items:
            limit_hypothesis(getattr(item, "function", None))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None]:
        """With watched files, compare the shared state before and after the tests, and see which files were loaded."""
        self._session = session
        state = SharedState() if self._watched else None
        yield
        if state:
            modules = filter(is_project_module, list(sys.modules.values()))
            loaded = {vars(module).get("__file__") for module in modules}
            self.changed_state = state.changes()
            self.unloaded = [path for path in self._watched if f"/work/{path}" not in loaded]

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


def limit_hypothesis(function: Any) -> None:
    """Cap a Hypothesis test's examples and remove its deadline. This is our only use of Hypothesis's private names.

    Thousands of examples would make each grade take minutes, and a deadline would turn load into failures.
    """
    with suppress(Exception):  # Not a Hypothesis test, or a release with other settings.
        settings = function._hypothesis_internal_use_settings
        limited = type(settings)(settings, max_examples=min(settings.max_examples, _MOST_EXAMPLES), deadline=None)
        function._hypothesis_internal_use_settings = limited
