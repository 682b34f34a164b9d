"""The recipe's lambda: the slope of solve rate against mean cost, at each effort. Pure."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from swe_flywheel.infra.settings.schema import EFFORTS, Effort
from swe_flywheel.infra.storage.store import Value

LEVELS: tuple[tuple[Effort, float], ...] = (("medium", 0.5), ("medium", 1), ("high", 1), ("max", 1), ("max", 2))
"""Where the curve is measured: an effort, and a share of its budget. Each effort has a neighbour on both sides."""
FEWEST_TASKS, _RESAMPLES = 8, 400
_WIDEST = 5
"""The slope can be told if the top of its 95% interval is at most this many times the bottom."""
_LEAST_SPREAD = 0.05
"""Of the cost. Between levels that differ by less, the slope would be that of the noise in their times."""


class CostPoint(NamedTuple):
    cost: float
    solve_rate: float


class Lambda(Value):
    value: float
    calibrated: bool = False
    """Otherwise the value is the configured one."""
    low: float | None = None
    high: float | None = None


class Calibration(Value):
    lambdas: dict[Effort, Lambda]
    tasks: int = 0
    curve: tuple[CostPoint, ...] = ()
    """As measured, at each of the levels."""

    def values(self) -> dict[Effort, float]:
        return {effort: one.value for effort, one in self.lambdas.items()}


def fit(points: list[CostPoint]) -> list[float]:
    """The nearest concave, non-decreasing curve through the origin, at each point's cost.

    Every such curve is a sum of ramps that rise from the origin and level off at one of the costs.
    """
    from scipy.optimize import nnls

    costs, rates = np.array(points).T
    ramps = np.minimum.outer(costs, costs) / (costs.max() or 1)
    return list(ramps @ nnls(ramps, rates)[0])


def slopes(points: list[CostPoint]) -> dict[Effort, float]:
    """The fit has a corner at each level, so the slope there is taken from one neighbour to the other."""
    fitted, found = fit(points), {}
    for effort in EFFORTS:
        below, above = (LEVELS.index((effort, 1)) + step for step in (-1, 1))
        spread = points[above].cost - points[below].cost
        rise = fitted[above] - fitted[below]
        found[effort] = rise / spread if spread > _LEAST_SPREAD * points[above].cost and rise > 1e-9 else 0.0
    return found


def calibrate(tasks: list[list[CostPoint]], configured: Mapping[str, float]) -> Calibration:
    """From each task's mean cost and solve rate at each of the levels."""
    lambdas = {effort: Lambda(value=configured[effort]) for effort in EFFORTS}
    if len(tasks) < FEWEST_TASKS:
        return Calibration(lambdas=lambdas, tasks=len(tasks))
    table = np.array(tasks)
    draws = np.random.default_rng(0).integers(len(tasks), size=(_RESAMPLES, len(tasks)))
    resampled = [slopes(_mean_curve(table[drawn])) for drawn in draws]
    for effort, slope in slopes(curve := _mean_curve(table)).items():
        low, high = np.quantile([one[effort] for one in resampled], [0.025, 0.975]).tolist()
        told = bool(low > 0 and slope > 0 and high <= _WIDEST * low)
        lambdas[effort] = Lambda(value=slope if told else configured[effort], calibrated=told, low=low, high=high)
    return Calibration(lambdas=lambdas, tasks=len(tasks), curve=tuple(curve))


def _mean_curve(table: np.ndarray) -> list[CostPoint]:
    return [CostPoint(*level) for level in table.mean(axis=0).tolist()]
