"""Measuring a starting policy's cost and solve rate at several budgets, to choose the weight of cost in the reward."""

from collections.abc import Sequence
from statistics import fmean

from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.training import EFFORTS, Effort
from swe_flywheel.trainer.rl.grading import GradedRollout
from swe_flywheel.trainer.rl.lambda_calibration import (
    FEWEST_TASKS,
    LEVELS,
    Calibration,
    CostPoint,
    calibrate,
    fallback_lambdas,
)
from swe_flywheel.trainer.rl.rewards import rollout_cost
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from swe_flywheel.verifiers.grading.cases import Case


def measure_lambdas(home: Home, fanout: Fanout, policy: Policy, cases: Sequence[Case], seed: str) -> Calibration:
    """Roll out a sample of the tasks, and choose each effort's lambda.

    With too few tasks for a slope, only what the fallback needs is measured.
    """
    options = home.settings.training
    sample = seeded(seed).sample(cases, min(options.calibration_tasks, len(cases)))
    fallback_levels = [(effort, 1) for effort in EFFORTS if not options.lambdas.is_given(effort)]
    levels = LEVELS if len(sample) >= FEWEST_TASKS else fallback_levels
    requests = [
        GroupRequest(case, effort, options.calibration_samples, seed, share)
        for case in sample
        for effort, share in levels
    ]
    groups = policy.roll_out(fanout, requests, "Calibrating lambda") if requests else []
    curves = _whole_curves(groups, len(levels)) if groups else []
    measured = {
        effort: CostPoint(fmean(point.cost for point in points), fmean(point.solve_rate for point in points))
        for (effort, share), points in zip(levels, zip(*curves, strict=True), strict=False)
        if share == 1
    }
    most_cost = {effort: _most_cost(home, policy, cases[0], effort) for effort in EFFORTS}
    calibration = calibrate(curves, fallback_lambdas(options.lambdas, most_cost, measured))
    if free := [each for each, value in calibration.values().items() if not (value or options.lambdas.is_given(each))]:
        say(f"The policy solves too little, so this job ignores cost at {', '.join(free)}; see training.lambdas.")
    return calibration


def _whole_curves(groups: Sequence[Sequence[GradedRollout]], levels: int) -> list[list[CostPoint]]:
    """Return each task's points. A task is left out if, at some level, none of its rollouts could be graded."""
    curves = [
        [point for group in groups[first : first + levels] if (point := _cost_point(group))]
        for first in range(0, len(groups), levels)
    ]
    return [curve for curve in curves if len(curve) == levels]


def _cost_point(group: Sequence[GradedRollout]) -> CostPoint | None:
    decided = [graded for graded in group if graded.grade.verdict != "error"]
    if not decided:
        return None
    return CostPoint(fmean(graded.attempt.cost for graded in decided), fmean(graded.solved for graded in decided))


def _most_cost(home: Home, policy: Policy, case: Case, effort: Effort) -> float:
    """Return the cost of an episode that reads a full context and waits for a command's whole time at every turn."""
    settings = home.settings
    budget = policy.agent_for(case).prompt_and_budget(effort)
    seconds = budget.turns * settings.model.command_seconds
    return rollout_cost(settings.cost, budget.turns * policy.setup.context, budget.total_tokens, seconds)
