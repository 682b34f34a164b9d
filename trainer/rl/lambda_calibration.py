"""Fitting lambda, the weight of cost in the reward, for each effort.

Lambda is the slope of the starting policy's solve rate against its mean cost, at that effort's budget. The curve is
measured at five budgets and smoothed into a concave one. Resampling the tasks gives each slope a 95% interval, and
where that is too wide a fallback is used instead. This module only does the arithmetic.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from swe_flywheel.infra.settings.training import EFFORTS, Effort, Lambdas
from swe_flywheel.infra.storage.records import Value

LEVELS: tuple[tuple[Effort, float], ...] = (("medium", 0.5), ("medium", 1), ("high", 1), ("max", 1), ("max", 2))
"""Where the curve is measured: an effort, and a share of its budget. Each effort has a neighbour on both sides."""
FEWEST_TASKS = 8
_LARGEST_COST_SHARE = 0.5
"""Of the reward for solving. It is also the slope of a square-root curve over its height per cost."""
_RESAMPLES = 400
_WIDEST_INTERVAL = 5
"""A slope is used only if the top of its 95% interval is at most this many times the bottom."""
_LEAST_COST_SPREAD = 0.05
"""As a share of the cost. Between levels that differ by less, the slope would measure the noise in their timings."""


class CostPoint(NamedTuple):
    """A point on the cost-performance curve."""

    cost: float
    solve_rate: float


class LambdaReport(TypedDict):
    """A `Lambda` as JSON."""

    value: float
    calibrated: bool
    low: float | None
    high: float | None


class CalibrationReport(TypedDict):
    """A `Calibration` as JSON."""

    lambdas: dict[Effort, LambdaReport]
    tasks: int
    curve: list[list[float]]
    """A cost and a solve rate for each of `LEVELS`."""


class Lambda(Value):
    """One effort's cost weight, with the 95% interval of the measured slope."""

    value: float
    calibrated: bool = False
    """If false, `value` is the fallback."""
    low: float | None = None
    high: float | None = None


class Calibration(Value):
    """Every effort's cost weight, and the curve that they were read from."""

    lambdas: dict[Effort, Lambda]
    tasks: int = 0
    curve: tuple[CostPoint, ...] = ()
    """The measured means at each of `LEVELS`, before smoothing."""

    def values(self) -> dict[Effort, float]:
        """Return the cost weight to use for each effort."""
        return {effort: weight.value for effort, weight in self.lambdas.items()}

    def report(self) -> CalibrationReport:
        """Return this as JSON."""
        lambdas = {
            effort: LambdaReport(value=weight.value, calibrated=weight.calibrated, low=weight.low, high=weight.high)
            for effort, weight in self.lambdas.items()
        }
        return CalibrationReport(lambdas=lambdas, tasks=self.tasks, curve=[list(point) for point in self.curve])


def fallback_lambdas(
    configured: Lambdas, most_cost: Mapping[Effort, float], measured: Mapping[Effort, CostPoint]
) -> dict[Effort, float]:
    """Return the configured lambdas, with the defaults lowered until giving up at once, which earns 0, cannot win.

    A solve that uses its whole budget, at `most_cost`, keeps half its reward. So does the mean rollout, where that was
    `measured`. No default is above a lower effort's lambda.
    """
    lambdas: dict[Effort, float] = {}
    for effort in EFFORTS:
        points = CostPoint(most_cost[effort], 1), measured.get(effort)
        limits = [_LARGEST_COST_SHARE * point.solve_rate / point.cost for point in points if point and point.cost]
        value = getattr(configured, effort)
        lambdas[effort] = value if configured.is_given(effort) else min([value, *limits, *lambdas.values()])
    return lambdas


def calibrate(tasks: list[list[CostPoint]], fallback: Mapping[Effort, float]) -> Calibration:
    """Fit each effort's lambda, given each task's mean cost and solve rate at each of `LEVELS`."""
    lambdas = {effort: Lambda(value=fallback[effort]) for effort in EFFORTS}
    if len(tasks) < FEWEST_TASKS:
        return Calibration(lambdas=lambdas, tasks=len(tasks))
    table = np.array(tasks)
    curve = _mean_curve(table)
    draws = np.random.default_rng(0).integers(len(tasks), size=(_RESAMPLES, len(tasks)))
    resampled = [slopes(_mean_curve(table[drawn])) for drawn in draws]
    for effort, slope in slopes(curve).items():
        low, high = np.quantile([by_effort[effort] for by_effort in resampled], [0.025, 0.975]).tolist()
        is_clear = bool(low > 0 and slope > 0 and high <= _WIDEST_INTERVAL * low)
        value = slope if is_clear else fallback[effort]
        lambdas[effort] = Lambda(value=value, calibrated=is_clear, low=low, high=high)
    return Calibration(lambdas=lambdas, tasks=len(tasks), curve=tuple(curve))


def slopes(points: list[CostPoint]) -> dict[Effort, float]:
    """Return the fitted curve's slope at each effort, or 0 where it cannot be measured.

    The fit has a corner at each level, so the slope is taken between the two neighbouring levels.
    """
    fitted = fit(points)
    by_effort = {}
    for effort in EFFORTS:
        level = LEVELS.index((effort, 1))
        below, above = level - 1, level + 1
        spread = points[above].cost - points[below].cost
        rise = fitted[above] - fitted[below]
        is_measurable = spread > _LEAST_COST_SPREAD * points[above].cost and rise > 1e-9
        by_effort[effort] = rise / spread if is_measurable else 0.0
    return by_effort


def fit(points: list[CostPoint]) -> list[float]:
    """Fit the nearest concave, non-decreasing curve through the origin, and return its value at each point's cost.

    Every such curve is a sum of ramps that rise from the origin and level off at one of the costs, so non-negative
    least squares finds it.
    """
    from scipy.optimize import nnls

    costs, rates = np.array(points).T
    ramps = np.minimum.outer(costs, costs) / (costs.max() or 1)
    return list(ramps @ nnls(ramps, rates)[0])


def _mean_curve(table: np.ndarray) -> list[CostPoint]:
    """Average a [tasks, levels, 2] table over its tasks."""
    return [CostPoint(*level) for level in table.mean(axis=0).tolist()]
