"""Whether what a call gave is what a sealed check asks for."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

_FEW_STRAYS = 2


Seen = Any
Check = Any
"""An `Observation` and a `SealedCheck`, or in an image any object with their fields."""


def agrees(expected: Seen, actual: Seen) -> bool:
    """Equal but for what a right patch may change: wording, a subclass of the exception, the numeric type."""
    if expected.kind != actual.kind or expected.printed not in (None, actual.printed):
        return False
    if expected.mutated is not None and not _same_form(expected.mutated, actual.mutated):
        return False
    if expected.kind == "raises":
        return isinstance(actual.form, list) and bool(expected.form) and expected.form[0] in actual.form
    return _same_form(expected.form, actual.form)


def _same_form(one: Any, other: Any) -> bool:
    if one == other:
        return True
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_form, one, other))
    if {type(one), type(other)} in ({float}, {float, int}):
        return max(abs(one), abs(other)) < 1e308 and math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
    return False


def accepts(check: Check, actual: Seen, lenient: bool) -> bool:
    if check.expected and agrees(check.expected, actual):
        return True
    if check.unlike and agrees(check.unlike, actual):
        return False
    refuses = check.may_refuse and actual.kind == "raises" and actual.deliberate
    return bool(refuses or ((check.expected is None or lenient) and actual.kind == "returns"))


def failures(checks: Iterable[Check], seen: Mapping[str, Seen]) -> tuple[list[Check], list[Check]]:
    """Of those that ran: the ones that fail, and the lenient ones that do because most of their kind stray."""
    failed, strayed, groups = [], [], defaultdict(list)
    for check in (one for one in checks if one.call in seen):
        if not accepts(check, seen[check.call], check.lenient):
            failed.append(check)
        elif check.lenient and check.expected:
            groups[str if isinstance(check.expected.form, str) else check.expected.form].append(check)
    for group in groups.values():
        strays = [one for one in group if not accepts(one, seen[one.call], lenient=False)]
        strayed += strays if len(strays) > max(len(group) / 2, _FEW_STRAYS) else []
    return failed, strayed
