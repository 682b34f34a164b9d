"""A pytest plugin that notes the outcome of each test, and plants the canaries among them."""

from __future__ import annotations

import os
import random
import unittest
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from ..calls.canonical import without_addresses
from ..rules.ids import TestId
from ..suite.cpu_time import cpu_seconds
from ..suite.outcomes import MESSAGE_LENGTH, WORST_LAST, definition_of, failure_message
from .versions import CollectionWarning, new_test

if TYPE_CHECKING:
    from ..rules.junit import Status
    from ..runtime.messages import OutcomeReply


class OutcomeReporter:
    """Gathers the results of a run. A warm parent registers it before there is a request, which `configure` gives."""

    def __init__(self) -> None:
        self.uncollected: dict[str, str] = {}
        """The error of each file that did not load."""
        self.passed_over: dict[str, str] = {}
        """What was skipped or deselected whole, each with the cause."""
        self.finished = False
        self._configured = False
        self._test_began = 0.0
        self._canary_names: dict[str, str] = {}
        self._outcomes: dict[str, OutcomeReply] = {}
        self._messages: dict[str, str] = {}
        self._definitions: dict[str, str] = {}

    def configure(self, canaries: Sequence[str], targets: Sequence[str], sources: Sequence[str]) -> None:
        """Take the canaries' random names, the tests to model them on, and the project's source files."""
        self._canaries = canaries
        self._targets = set(targets)
        self._sources = set(sources)
        self._configured = True

    def outcomes(self) -> dict[str, OutcomeReply]:
        """Return the outcome of each test so far, without the canaries."""
        return {test: outcome for test, outcome in self._outcomes.items() if test not in self._canary_names}

    def forget(self, test: str) -> None:
        """Leave a test out of the report."""
        self._outcomes.pop(test, None)

    def is_canary(self, test: str) -> bool:
        """Say whether this is the id of a canary."""
        return test in self._canary_names

    def canary_statuses(self) -> dict[str, Status]:
        """Return the status of each canary that ran, by its random name."""
        ran = [test for test in self._canary_names if test in self._outcomes]
        return {self._canary_names[test]: self._outcomes[test]["status"] for test in ran}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Note where each test is defined, and add the canaries, each named after a random target."""
        items = session.items
        self._definitions = {item.nodeid: definition_of(getattr(item, "function", None)) for item in items}
        functions: list[pytest.Item] = [item for item in items if isinstance(item, pytest.Function)]
        candidates = functions or list(items)
        if not candidates:
            return
        models = [item for item in candidates if item.nodeid in self._targets] or candidates
        for index, random_name in enumerate(self._canaries):
            model = random.SystemRandom().choice(models)
            module = _file_of(model)
            function = model.name.partition("[")[0] if functions else "test"
            name = f"{function}_{random_name}"
            canary = new_test(module, name, _failing_test(index, name))
            self._canary_names[canary.nodeid] = random_name
            # After the module's last test, so that no fixture is torn down earlier than it would be.
            last = max(position for position, item in enumerate(items) if _file_of(item) is module)
            items.insert(last + 1, canary)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Note a module or class that failed to load, or was skipped whole."""
        if report.failed:
            error_lines = [line[1:].strip() for line in str(report.longrepr).splitlines() if line.startswith("E ")]
            self.uncollected[report.nodeid] = error_lines[-1] if error_lines else str(report.longrepr)[-300:]
        elif report.skipped and isinstance(report.longrepr, tuple):
            self.passed_over[report.nodeid] = report.longrepr[2]

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        """Note deselected tests by function, since one may have thousands of cases."""
        functions = {TestId(item.nodeid).function for item in items}
        self.passed_over.update(dict.fromkeys(functions, "the project's options or conftest.py deselect it"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_warning_recorded(self, warning_message: Any) -> None:
        """Note a test that pytest could not collect. A warm parent meets warnings before it has a request."""
        if self._configured and issubclass(warning_message.category, CollectionWarning):
            path = os.path.relpath(warning_message.filename, "/work")
            if path not in self._sources:  # A class of the source may be named `Test...`.
                self.passed_over[TestId.of(path, f"line {warning_message.lineno}")] = str(warning_message.message)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """Seed `random` and start the test's clock."""
        random.seed(0)
        self._test_began = cpu_seconds()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None]:
        """Keep the message of a test's first error."""
        yield  # Only now has pytest moved a unittest case's error into the call.
        if call.excinfo and item.nodeid not in self._messages:
            self._messages[item.nodeid] = _failure_message(call.excinfo)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Note a test's result. Only a body that ran can pass, and of several results for one id the worst stands."""
        if report.passed and report.when != "call":
            return
        test, status = report.nodeid, report.outcome
        if hasattr(report, "wasxfail") or status not in WORST_LAST:
            status = "skipped"
        if test in self._outcomes:
            status = max(status, self._outcomes[test]["status"], key=WORST_LAST.index)
        self._outcomes[test] = {
            "status": status,
            "message": self._messages.get(test, ""),
            "defined": self._definitions.get(test, ""),
            "seconds": cpu_seconds() - self._test_began,
        }

    def pytest_sessionfinish(self) -> None:
        """Note that the run reached its end, without which there is no report."""
        self.finished = True


def _file_of(item: pytest.Item) -> Any:
    return next((node for node in item.listchain()[::-1] if isinstance(node, pytest.File)), item.parent)


def _failing_test(index: int, name: str) -> Callable[[], None]:
    """Make a test that fails in one of the three ways that real ones do, which `index` chooses."""

    def canary() -> None:
        if index % 3 == 0:
            raise AssertionError(f"assert {random.random()} == {random.random()}")
        if index % 3 == 1:
            unittest.TestCase().assertEqual(len(name), -1)
        else:
            with pytest.raises(ValueError):
                len(name)

    canary.__name__ = canary.__qualname__ = name
    return canary


def _failure_message(error: pytest.ExceptionInfo[BaseException]) -> str:
    """Describe a test's error in a few lines that are the same on every run."""
    failures = getattr(error.value, "failures", [error.value])
    if isinstance(failures, list) and failures and hasattr(failures[0], "example"):
        return _doctest_message(failures[0])
    return failure_message(error.exconly(), error.tb)


def _doctest_message(failure: Any) -> str:
    actual = failure.got if hasattr(failure, "got") else repr(failure.exc_info[1])
    text = f"{failure.example.source.strip()} gives {actual.strip()}, but should give {failure.example.want.strip()}"
    return without_addresses(text[:MESSAGE_LENGTH])
