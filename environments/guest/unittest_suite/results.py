"""A result object for unittest that notes the outcome of each test."""

from __future__ import annotations

import traceback
import unittest
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..suite.cpu_time import cpu_seconds
from ..suite.outcomes import WORST_LAST, definition_of, failure_message

if TYPE_CHECKING:
    from ..rules.junit import Status
    from ..runtime.messages import OutcomeReply


class OutcomeRecorder(unittest.TestResult):
    """Takes all that unittest reports between `begin` and `end` for the result of one test, subtests included.

    That time also holds the set-up of the test's class and module, and the tear-down of the previous test's.
    """

    def __init__(self) -> None:
        super().__init__()
        self.outcomes: dict[str, OutcomeReply] = {}
        self.on_start: Callable[[], None] = lambda: None
        """Called when a test itself starts, after the set-up of its class."""
        self.twins: set[str] = set()
        """Canaries among a class's tests. The class's tear-down is not theirs."""
        self._test = ""
        self._previous_test = ""
        self._definitions: dict[str, str] = {}
        self._began = 0.0
        self._set_up_result: tuple[Status, str] | None = None
        """Why the tests of the current class or module do not start, if they don't."""

    def begin(self, test: str, case: unittest.TestCase) -> None:
        """Note that a test is next."""
        self.end_all()
        self._test = test
        self._definitions[test] = definition_of(method_of(case))
        self._began = cpu_seconds()

    def end(self) -> None:
        """Note the test's time. If it never started, it takes the result of the set-up that kept it from that."""
        if self._test not in self.outcomes and self._set_up_result:
            self._note(self._test, *self._set_up_result)
        if self._test in self.outcomes:
            self.outcomes[self._test]["seconds"] += cpu_seconds() - self._began

    def end_all(self) -> None:
        """Note that the latest test is over, so that a tear-down of a class or module that follows is its own."""
        if self._test not in self.twins:
            self._previous_test = self._test

    def fail_current(self, error: BaseException) -> None:
        """Fail the test whose turn it is."""
        self._note(self._test, "failed", describe_error(error))

    def has_status(self, test: str, status: Status) -> bool:
        """Say whether a test has ended so."""
        return test in self.outcomes and self.outcomes[test]["status"] == status

    def startTest(self, test: unittest.TestCase) -> None:
        """Forget an earlier class's set-up, since this one's succeeded."""
        self._set_up_result = None
        self.on_start()

    def addSuccess(self, test: unittest.TestCase) -> None:
        """Note a pass."""
        self._note(self._test, "passed", "")

    def addError(self, test: Any, err: Any) -> None:
        """Note an exception of the test, or of a class's or module's fixture."""
        self._add(test, "failed", describe_error(err[1]))

    addFailure = addError

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        """Fail a test with the first of its subtests that fails."""
        if err:
            self.addError(test, err)

    def addSkip(self, test: Any, reason: str) -> None:
        """Note a skip, in pytest's words."""
        self._add(test, "skipped", f"Skipped: {reason}")

    def addExpectedFailure(self, test: unittest.TestCase, err: Any) -> None:
        """Count an expected failure as a skip, since it guards nothing."""
        self._note(self._test, "skipped", describe_error(err[1]))

    def addUnexpectedSuccess(self, test: unittest.TestCase) -> None:
        """Fail a test that was expected to fail and did not."""
        self._note(self._test, "failed", "Unexpected success")

    def addDuration(self, test: unittest.TestCase, elapsed: float) -> None:
        """Ignore unittest's own timing."""

    def _add(self, test: Any, status: Status, message: str) -> None:
        """Note a result. For a fixture, unittest gives a stand-in with an id such as `setUpClass (module.Class)`."""
        if isinstance(test, unittest.TestCase):
            self._note(self._test, status, message)
        elif test.id().startswith("tearDown"):
            self._note(self._previous_test, status, message)
        else:
            self._set_up_result = status, message
            self._note(self._test, status, message)

    def _note(self, test: str, status: Status, message: str) -> None:
        """Keep the worst of a test's results, with the first message that came with that."""
        outcome = self.outcomes.setdefault(
            test, {"status": status, "message": message, "defined": self._definitions.get(test, ""), "seconds": 0}
        )
        if WORST_LAST.index(status) > WORST_LAST.index(outcome["status"]):
            outcome["status"], outcome["message"] = status, message


def method_of(case: unittest.TestCase) -> Any:
    """Return the method that a case runs, or None if its id names none."""
    return getattr(type(case), case.id().rpartition(".")[2], None)


def describe_error(error: BaseException) -> str:
    """Describe an exception as a test's message."""
    text = "".join(traceback.format_exception_only(type(error), error)).strip()
    if isinstance(error, SyntaxError):
        text = f"{type(error).__name__}: {error}"
    return failure_message(text, error.__traceback__)
