"""Rates with 95% intervals that allow for observations of one task being alike."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

_Z = 1.959964


class Rate(TypedDict):
    value: float | None
    """None when there is nothing to count."""
    low: float
    high: float
    n: int


def rate(observations: Iterable[tuple[str, bool]]) -> Rate:
    """The share that is true, of (task, outcome) pairs: a Wilson interval on the effective sample size."""
    tasks = defaultdict(list)
    for task, outcome in observations:
        tasks[task].append(outcome)
    n = sum(map(len, tasks.values()))
    if n == 0:
        return Rate(value=None, low=0.0, high=1.0, n=0)
    share = sum(map(sum, tasks.values())) / n
    size = _effective_size(list(tasks.values()), share, n)
    centre = (share + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return Rate(value=share, low=min(share, max(0.0, centre - half)), high=max(share, min(1.0, centre + half)), n=n)


def _effective_size(tasks: list[list[bool]], share: float, n: int) -> float:
    # With no variation, or one task, nothing shows how alike a task's outcomes are: assume wholly.
    if share in (0, 1) or len(tasks) == 1:
        return len(tasks)
    spread = sum((sum(outcomes) - share * len(outcomes)) ** 2 for outcomes in tasks)
    variance = len(tasks) / (len(tasks) - 1) * spread / n**2
    return min(n, share * (1 - share) / variance) if variance else n
