"""Choosing and ordering the tests that a request asks for, and making them ready to run."""

from __future__ import annotations

import unittest
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..rules.ids import TestId

if TYPE_CHECKING:
    from ..runtime.messages import RunRequest

_MOST_EXAMPLES = 100


class Selection:
    """Applies a request's `only`, `without`, `first` and `order` to the ids of tests."""

    def __init__(self, request: RunRequest) -> None:
        self._only = None if request["only"] is None else set(request["only"])
        self._without = set(request["without"])
        self._first = set(request.get("first", ()))
        places = dict.fromkeys(request.get("order", ()))
        self._ranks = {place: rank for rank, place in enumerate(places)}

    def includes(self, test: str) -> bool:
        """Say whether the test is to run."""
        test = TestId(test)
        is_requested = self._only is None or not self._only.isdisjoint((test, test.function, test.path))
        return is_requested and test not in self._without

    def rank(self, test: str) -> tuple[bool, int]:
        """Return the key by which tests are sorted. A test's function has its own place in `order`, or its file's."""
        test = TestId(test)
        rank_of_file = self._ranks.get(test.path, len(self._ranks))
        return test not in self._first, self._ranks.get(test.function, rank_of_file)


def cases_in(suite: Any) -> Iterator[unittest.TestCase]:
    """Yield the cases of a suite and of the suites inside it."""
    for test in suite or ():
        if isinstance(test, unittest.BaseTestSuite):
            yield from cases_in(test)
        else:
            yield test


def limit_hypothesis(function: Any) -> None:
    """Cap a Hypothesis test's examples and remove its deadline. This is our only use of Hypothesis's private names.

    Thousands of examples would make each grade take minutes, and a deadline would turn load into failures.
    """
    with suppress(Exception):  # Not a Hypothesis test, or a release with other settings.
        settings = function._hypothesis_internal_use_settings
        limited = type(settings)(settings, max_examples=min(settings.max_examples, _MOST_EXAMPLES), deadline=None)
        function._hypothesis_internal_use_settings = limited
