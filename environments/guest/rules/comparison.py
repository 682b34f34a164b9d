"""Deciding whether what a call gave is what a sealed check asks for."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from .expectations import first_unmet

_TOLERATED_DEVIATIONS = 2

AnyObservation = Any
AnyCheck = Any
"""An `Observation` and a `SealedCheck`, or any object with their fields."""


def agrees(expected: AnyObservation, actual: AnyObservation) -> bool:
    """Say whether two observations are equal, apart from an exception's wording or subclass and the numeric type."""
    if expected.kind != actual.kind or expected.printed not in (None, actual.printed):
        return False
    if expected.mutated is not None and not _same_form(expected.mutated, actual.mutated):
        return False
    if expected.kind == "raises":
        return isinstance(actual.form, list) and bool(expected.form) and expected.form[0] in actual.form
    return _same_form(expected.form, actual.form)


def _same_form(left: Any, right: Any) -> bool:
    """Compare two canonical forms, allowing for rounding in floats."""
    if left == right:
        return True
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same_form, left, right))
    if {type(left), type(right)} in ({float}, {float, int}):
        return max(abs(left), abs(right)) < 1e308 and math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12)
    return False


def accepts(check: AnyCheck, actual: AnyObservation, lenient: bool) -> bool:
    """Say whether an observation passes a check.

    The expected result passes, and the `unlike` one fails. Otherwise a deliberate exception passes if the check
    `may_refuse`, and any returned value passes if the check expects nothing or is taken as `lenient`.
    """
    if check.reports:
        return actual.kind == "reports" and first_unmet(check, actual) is None
    if check.expected and agrees(check.expected, actual):
        return True
    if check.unlike and agrees(check.unlike, actual):
        return False
    if actual.kind == "raises":
        return bool(check.may_refuse and actual.deliberate)
    return actual.kind == "returns" and (check.expected is None or lenient)


def failed_checks(
    checks: Iterable[AnyCheck], seen: Mapping[str, AnyObservation]
) -> tuple[list[AnyCheck], list[AnyCheck]]:
    """Judge the checks that ran. Return those that fail on their own, and the lenient ones that fail as a group.

    Lenient checks are grouped by their expected value, with all strings in one group. If most of a group, and more than
    a few, give something else, those fail.
    """
    failed = []
    groups = defaultdict(list)
    for check in checks:
        if check.call not in seen:
            continue
        if not accepts(check, seen[check.call], check.lenient):
            failed.append(check)
        elif check.lenient and check.expected:
            form = check.expected.form
            groups[str if isinstance(form, str) else form].append(check)
    failed_as_group = []
    for group in groups.values():
        deviating = [check for check in group if not accepts(check, seen[check.call], lenient=False)]
        if len(deviating) > max(len(group) / 2, _TOLERATED_DEVIATIONS):
            failed_as_group += deviating
    return failed, failed_as_group
