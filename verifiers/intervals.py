"""Rates with 95% intervals that allow for the outcomes of one task being correlated."""

import math
from collections import defaultdict
from collections.abc import Iterable

from typing_extensions import TypedDict

_Z = 1.959964


class Rate(TypedDict):
    """A share of `n` observations, with the bounds of its 95% interval."""

    value: float | None
    """None when there is nothing to count."""
    low: float
    high: float
    n: int


def rate(observations: Iterable[tuple[str, bool]]) -> Rate:
    """Compute the share of (task, outcome) pairs that are true, with a Wilson interval on the effective sample size."""
    by_task = defaultdict(list)
    for task, outcome in observations:
        by_task[task].append(outcome)
    n = sum(map(len, by_task.values()))
    if n == 0:
        return Rate(value=None, low=0.0, high=1.0, n=0)
    share = sum(map(sum, by_task.values())) / n
    size = _effective_size(list(by_task.values()), share, n)
    centre = (share + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half_width = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    low = min(share, max(0.0, centre - half_width))
    high = max(share, min(1.0, centre + half_width))
    return Rate(value=share, low=low, high=high, n=n)


def _effective_size(tasks: list[list[bool]], share: float, n: int) -> float:
    """Estimate how many independent observations would give the variance that these tasks' outcomes do.

    With one task, or no variation, nothing shows how correlated a task's outcomes are, so each task counts once.
    """
    if share in (0, 1) or len(tasks) == 1:
        return len(tasks)
    spread = sum((sum(outcomes) - share * len(outcomes)) ** 2 for outcomes in tasks)
    variance = len(tasks) / (len(tasks) - 1) * spread / n**2
    return min(n, share * (1 - share) / variance) if variance else n
