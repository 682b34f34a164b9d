"""Estimate the effect of each level of a factor, such as a framing, on a score.

Scores are a NumPy array of shape (tasks, levels, answers), with NaN where an answer has none.
"""

import math
from typing import TYPE_CHECKING

from typing_extensions import TypedDict

if TYPE_CHECKING:
    from numpy import ndarray

_DRAWS = 20_000
_DRAWS_PER_SIMULATION = 2000
_SIMULATIONS = 50
_POWER = 0.8
_BISECTIONS = 6


class LevelEffect(TypedDict):
    """The effect of one level on a score, with an interval that allows for testing every level."""

    value: float | None
    """The level's mean less that of all levels, taken within each task."""
    low: float | None
    high: float | None
    significant: bool


def level_effects(scores: "ndarray", alpha: float, draws: int = _DRAWS) -> list[LevelEffect]:
    """Estimate each level's effect. If the levels do not matter, any is significant with probability at most `alpha`.

    With a dozen tasks a percentile bootstrap alone is too narrow. So each interval is at least as wide as the largest
    effect that shuffling each task's levels gives.
    """
    import numpy as np

    rng = np.random.default_rng(0)
    cell_means = _nanmean(scores, axis=2)
    tasks, levels = cell_means.shape
    centred = cell_means - _nanmean(cell_means, axis=1)[:, None]

    shuffled = _nanmean(rng.permuted(np.broadcast_to(centred, (draws, tasks, levels)), axis=2), axis=1)
    largest_shuffled = np.abs(np.nan_to_num(shuffled)).max(axis=1)
    by_chance = float(np.quantile(largest_shuffled, 1 - alpha, method="higher")) + 1e-12

    resampled = _nanmean(centred[rng.integers(tasks, size=(draws, tasks))], axis=1)
    tail = alpha / levels / 2
    effects = []
    for value, bootstrap in zip(_nanmean(centred, axis=0).tolist(), resampled.T, strict=True):
        if math.isnan(value):
            effects.append(LevelEffect(value=None, low=None, high=None, significant=False))
            continue
        low, high = np.nanquantile(bootstrap, [tail, 1 - tail]).tolist()
        low = min(low, value - by_chance)
        high = max(high, value + by_chance)
        effects.append(LevelEffect(value=value, low=low, high=high, significant=low > 0 or high < 0))
    return effects


def least_detectable_effect(scores: "ndarray", alpha: float, worst: float) -> float | None:
    """Return the least effect that would be found four times in five, or None if not even the largest would.

    It is planted in these scores, shuffled within each task, by making a share of one level's answers the `worst`.
    """
    largest_change = abs(float(_nanmean(scores.ravel(), axis=0)) - worst)
    levels = scores.shape[1]
    if not largest_change > 0 or not _is_detected(scores, alpha, worst, 1):
        return None
    missed_share = 0.0
    detected_share = 1.0
    for _ in range(_BISECTIONS):
        share = (missed_share + detected_share) / 2
        if _is_detected(scores, alpha, worst, share):
            detected_share = share
        else:
            missed_share = share
    return float(detected_share * largest_change * (levels - 1) / levels)


def _is_detected(scores: "ndarray", alpha: float, worst: float, share: float) -> bool:
    """Simulate whether giving `share` of one level's answers the worst score is found often enough."""
    import numpy as np

    rng = np.random.default_rng(1)
    detections = 0
    for _ in range(_SIMULATIONS):
        planted = rng.permuted(scores.reshape(len(scores), -1), axis=1).reshape(scores.shape)
        first_level = planted[:, 0]
        first_level[(rng.random(first_level.shape) < share) & ~np.isnan(first_level)] = worst
        detections += level_effects(planted, alpha, _DRAWS_PER_SIMULATION)[0]["significant"]
    return detections >= _POWER * _SIMULATIONS


def _nanmean(values: "ndarray", axis: int) -> "ndarray":
    """Average the values that are not NaN. Unlike NumPy's, it gives no warning where all of them are."""
    import numpy as np

    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(present, values, 0).sum(axis) / present.sum(axis)
