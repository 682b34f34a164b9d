"""A pytest plugin that runs the test files in a given order, until a budget of CPU time is spent."""

from __future__ import annotations

import time
from collections.abc import Sequence

import pytest

from ..rules.ids import TestId


class BudgetedRun:
    """Applies a request's `order` and `budget_seconds`."""

    def __init__(self, order: Sequence[str], seconds: float) -> None:
        self._ranks = {path: rank for rank, path in enumerate(order)}
        self._seconds = seconds
        self._deadline = 0.0
        self.unstarted: list[str] = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Sort the files, and keep the order within each."""
        items.sort(key=lambda item: self._ranks.get(TestId(item.nodeid).path, len(self._ranks)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Pass over a test that comes after the deadline, which the first test sets."""
        now = time.process_time()
        self._deadline = self._deadline or now + self._seconds
        if not self._seconds or now < self._deadline:
            return None
        self.unstarted.append(item.nodeid)
        return True
