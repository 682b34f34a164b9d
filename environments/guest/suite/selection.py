"""A pytest plugin that collects only the wanted tests, and says what would make a run of only those untrustworthy."""

from __future__ import annotations

import sys
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from ..runtime.preload import is_own
from .shared_state import State

_MOST_EXAMPLES = 100


class Selection:
    def take(self, request: dict[str, Any]) -> None:
        paths = [Path("/work", module) for module in request["modules"]]
        self._paths = {folder for path in paths for folder in (path, *path.parents)}
        self._only = None if request["only"] is None else set(request["only"])
        self._without = set(request.get("without", []))
        self._first, self._deciding = set(request.get("first", [])), set(request.get("deciding", []))
        self._watched: list[str] = request.get("watched", [])
        self._narrow = bool(request.get("narrow"))
        parts = [test.partition("[")[0].split("::") for test in self._only or () if self._narrow]
        self._names = {"::".join(one[:end]) for one in parts for end in range(2, len(one) + 1)}
        self._session: pytest.Session | None = None
        self.left: dict[str, str] = {}
        self.unloaded: list[str] = []

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if collection_path in self._paths else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[Any] | None:
        return [] if self._narrow and f"{collector.nodeid}::{name}" not in self._names else None

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._only is not None:
            items[:] = [item for item in items if self._only & {item.nodeid, item.nodeid.partition("::")[0]}]
        items[:] = [item for item in items if item.nodeid not in self._without]
        items.sort(key=lambda item: item.nodeid not in self._first)
        for item in items:
            _bound_examples(getattr(item, "function", None))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None]:
        self._session, state = session, State() if self._watched else None
        yield
        if state:
            loaded = {vars(module).get("__file__") for module in list(sys.modules.values()) if is_own(module)}
            self.left, self.unloaded = state.changes(), [one for one in self._watched if f"/work/{one}" not in loaded]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._session and report.failed and report.nodeid in self._deciding:
            self._session.shouldfail = "one failure decides"


def _bound_examples(function: Any) -> None:
    """Thousands of examples would make each grade take minutes, and a deadline would turn load into failures."""
    with suppress(Exception):  # Not a Hypothesis test, or a release with other settings.
        given = function._hypothesis_internal_use_settings
        bounded = type(given)(given, max_examples=min(given.max_examples, _MOST_EXAMPLES), deadline=None)
        function._hypothesis_internal_use_settings = bounded
