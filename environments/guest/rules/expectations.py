"""Deciding whether what an observed test reported is what its check asks for."""

from __future__ import annotations

import math
from typing import Any

_LEAST_TOLERANCE = 1e-7

AnyObservation = Any
AnyExpectation = Any
AnyCheck = Any
"""An `Observation`, an `Expectation` and a `SealedCheck`, or any object with their fields."""


def first_unmet(check: AnyCheck, actual: AnyObservation) -> str | None:
    """Return the key of the first report that fails a check. If it `may_refuse`, a deliberate exception ends it."""
    for key, expectation in check.reports.items():
        report = actual.reports.get(key)
        if report is not None and meets(expectation, report):
            continue
        step = report or actual.reports.get(key.partition(":")[0])
        raises = step is not None and step.kind == "raises"
        may_refuse = check.may_refuse or expectation.may_refuse
        return None if raises and (expectation.is_private or (may_refuse and is_refusal(step))) else key
    return None


def is_refusal(error: AnyObservation) -> bool:
    """Say whether an exception was raised on purpose."""
    return bool(error.deliberate) or error.shown.startswith("AssertionError")


def meets(expectation: AnyExpectation, report: AnyObservation) -> bool:
    """Apply an expectation's relation to one report."""
    relation, value = expectation.relation, expectation.value
    if relation == "succeeds":
        return bool(report.kind in ("returns", "opaque"))
    if report.kind == "opaque":
        return may_be_opaque(expectation) and not report.shown
    if relation == "equals":
        return is_like(value, report, expectation.tolerance) and expectation.message in report.shown
    return bool(report.kind == "returns" and _contains(report.form, value.form) is (relation == "contains"))


def may_be_opaque(expectation: AnyExpectation) -> bool:
    """Say whether an expectation only guards one of the project's objects, which a patch may lay out in its own way."""
    value = expectation.value
    return bool(expectation.evidence == "unchanged" and value.kind == "returns" and not value.plain)


def is_like(expected: AnyObservation, report: AnyObservation, tolerance: float = 0) -> bool:
    """Say whether a report gives the expected value, or raises the expected exception or a subclass."""
    if expected.kind != report.kind:
        return False
    if expected.kind == "raises":
        return isinstance(report.form, list) and bool(expected.form) and expected.form[0] in report.form
    return _same(expected.form, report.form, max(tolerance, _LEAST_TOLERANCE))


def _same(left: Any, right: Any, tolerance: float) -> bool:
    """Compare two forms. Of an object's attributes, those count that both have, since a patch may keep others."""
    if left == right:
        return True
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(_same(mine, theirs, tolerance) for mine, theirs in zip(left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return all(_same(left[name], right[name], tolerance) for name in left.keys() & right.keys())
    if {type(left), type(right)} in ({float}, {float, int}):
        return max(abs(left), abs(right)) < 1e308 and math.isclose(left, right, rel_tol=tolerance, abs_tol=tolerance)
    return False


def _contains(container: Any, item: Any) -> bool | None:
    """Apply `in` to two forms. None if the container's form does not show what it holds."""
    if isinstance(container, str):
        return item in container if isinstance(item, str) else None
    kind, *parts = container if isinstance(container, list) and container else [None]
    if kind == "bytes" and isinstance(item, list) and item[0] == "bytes":
        try:
            return bytes.fromhex(item[1]) in bytes.fromhex(container[1])
        except (ValueError, TypeError, IndexError):  # A forged form.
            return None
    if kind == "dict":
        return any(isinstance(pair, list) and pair[:1] == [item] for pair in parts)
    return item in parts if kind in ("list", "tuple", "set") else None
