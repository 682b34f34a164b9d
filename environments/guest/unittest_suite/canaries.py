"""Canaries as unittest's cases."""

from __future__ import annotations

import copy
import random
import unittest
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .loading import Test
from .results import method_of

if TYPE_CHECKING:
    from ..rules.junit import Status
    from .results import OutcomeRecorder


class _PlainCase(unittest.TestCase):
    """unittest cannot run a case of its own base class."""


class Canaries:
    """Makes each canary a twin of a random target: a case of the same class, with another method.

    A framework's base classes may be the project's source, and a patch that rigs them then rigs the canary too.
    If the target does not pass, its class may be skipped, so a plain case takes the twin's place at the end.
    """

    def __init__(self, names: Sequence[str], targets: Sequence[str], tests: Sequence[Test]) -> None:
        target_ids = set(targets)
        methods = [test for test in tests if _is_ordinary_method(test.case)]
        models = [test for test in methods if test.id in target_ids] or methods
        self._names = list(names) if tests else []
        self._models = {name: random.SystemRandom().choice(models) for name in self._names} if models else {}
        self._random_names: dict[str, str] = {}
        """By the id of each canary that has been made."""

    def after_class(self, cls: type, recorder: OutcomeRecorder) -> Iterator[Test]:
        """Yield the twins of this class's tests that have passed."""
        for name, model in list(self._models.items()):
            if type(model.case) is cls and recorder.has_status(model.id, "passed"):
                del self._models[name]
                twin = self._canary(name, model)
                recorder.twins.add(twin.id)
                yield twin

    def remaining(self) -> Iterator[Test]:
        """Yield a plain case for each canary that has not run."""
        for name in self._names:
            if name not in self._random_names.values():
                yield self._canary(name, Test("test", _PlainCase()))

    def take_statuses(self, recorder: OutcomeRecorder) -> dict[str, Status]:
        """Remove the canaries' outcomes from the recorder, and return the status of each by its random name."""
        ran = [test for test in self._random_names if test in recorder.outcomes]
        return {self._random_names[test]: recorder.outcomes.pop(test)["status"] for test in ran}

    def _canary(self, name: str, model: Test) -> Test:
        """Copy a case, and make it fail in one of the three ways that real ones do."""
        case = copy.copy(model.case)
        if hasattr(case, "_asyncioRunner"):  # An async case refuses to run with the loop that it has closed.
            vars(case).update(_asyncioRunner=None)
        way = self._names.index(name) % 3

        def canary() -> None:
            if way == 0:
                raise AssertionError(f"{random.random()} != {random.random()}")
            if way == 1:
                case.assertEqual(len(name), -1)
            else:
                with case.assertRaises(ValueError):
                    len(name)

        test = f"{model.id}_{name}"
        method = test.rpartition("::")[2]
        canary.__name__ = canary.__qualname__ = method
        vars(case).update({"_testMethodName": method, method: canary, "setUp": _do_nothing, "tearDown": _do_nothing})
        self._random_names[test] = name
        return Test(test, case)


def _is_ordinary_method(case: unittest.TestCase) -> bool:
    return isinstance(case, unittest.TestCase) and method_of(case) is not None


def _do_nothing() -> None:
    """Stand in for the set-up and tear-down of a test, which may count on running once for each."""
