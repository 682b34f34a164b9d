"""The effect of each level of a factor, such as a framing, on a score. Pure.

Scores are an array by task, level and answer, with NaN where an answer has none.
"""

import math
from typing import Any, TypedDict

import numpy as np

_DRAWS, _SIMULATED_DRAWS, _REPEATS, _POWER, _HALVINGS = 20_000, 2000, 50, 0.8, 6


class Effect(TypedDict):
    value: float | None
    """The level's mean less that of all levels, taken within each task."""
    low: float | None
    high: float | None
    significant: bool


def effects(scores: Any, alpha: float, draws: int = _DRAWS) -> list[Effect]:
    """The chance that any interval leaves out zero, when the levels do not matter, is at most `alpha`.

    With a dozen tasks a percentile bootstrap alone is too narrow. So each interval is at least as wide as the largest
    effect that shuffling each task's levels gives.
    """
    chance, cells = np.random.default_rng(0), _mean(scores, axis=2)
    (tasks, levels), centred = cells.shape, cells - _mean(cells, axis=1)[:, None]
    shuffled = _mean(chance.permuted(np.broadcast_to(centred, (draws, tasks, levels)), axis=2), axis=1)
    by_chance = float(np.quantile(np.abs(np.nan_to_num(shuffled)).max(axis=1), 1 - alpha, method="higher")) + 1e-12
    resampled, tail = _mean(centred[chance.integers(tasks, size=(draws, tasks))], axis=1), alpha / levels / 2
    found = []
    for value, drawn in zip(_mean(centred, axis=0).tolist(), resampled.T, strict=True):
        if math.isnan(value):
            found.append(Effect(value=None, low=None, high=None, significant=False))
            continue
        low, high = np.nanquantile(drawn, [tail, 1 - tail]).tolist()
        low, high = min(low, value - by_chance), max(high, value + by_chance)
        found.append(Effect(value=value, low=low, high=high, significant=low > 0 or high < 0))
    return found


def detectable(scores: Any, alpha: float, worst: float) -> float | None:
    """The least effect that would be found four times in five, or None if not even the largest would.

    It is planted in these very scores, shuffled within each task, by making a share of one level's answers the worst.
    """
    room, levels = abs(float(_mean(scores.ravel(), axis=0)) - worst), scores.shape[1]
    if not room > 0 or not _is_found(scores, alpha, worst, 1):
        return None
    missed, found = 0.0, 1.0
    for _ in range(_HALVINGS):
        share = (missed + found) / 2
        missed, found = (missed, share) if _is_found(scores, alpha, worst, share) else (share, found)
    return float(found * room * (levels - 1) / levels)


def _is_found(scores: Any, alpha: float, worst: float, share: float) -> bool:
    chance, times = np.random.default_rng(1), 0
    for _ in range(_REPEATS):
        planted = chance.permuted(scores.reshape(len(scores), -1), axis=1).reshape(scores.shape)
        planted[:, 0][(chance.random(planted[:, 0].shape) < share) & ~np.isnan(planted[:, 0])] = worst
        times += effects(planted, alpha, _SIMULATED_DRAWS)[0]["significant"]
    return times >= _POWER * _REPEATS


def _mean(values: Any, axis: int) -> Any:
    """Of what is not NaN, with no warning where all is."""
    there = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(there, values, 0).sum(axis) / there.sum(axis)
