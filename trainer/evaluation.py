"""Held-out evaluation, and the paired comparison that decides promotion."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from swe_flywheel.infra.fanout import Fanout
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings import Hint
from swe_flywheel.trainer.policy import Graded, Order, Policy
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.verifiers.cases import Case
from swe_flywheel.verifiers.rates import Rate, rate

_RESOLUTION = 120
"""Differences in solve rate are counted in these parts of one."""


class Evaluation(NamedTuple):
    checkpoint: Checkpoint
    hint: Hint
    rollouts: list[Graded]
    """Without those whose grading ended in an error."""

    def by_task(self) -> dict[str, float]:
        outcomes = defaultdict(list)
        for one in self.rollouts:
            outcomes[one.rollout.task].append(one.solved)
        return {task: statistics.fmean(solved) for task, solved in outcomes.items()}

    def report(self) -> dict[str, Any]:
        efforts = defaultdict(list)
        for one in self.rollouts:
            efforts[one.attempt.effort].append(one)
        return {
            "checkpoint": self.checkpoint.id,
            "hint": self.hint,
            "tasks": len(self.by_task()),
            "efforts": {
                effort: {
                    "solve_rate": solve_rate(made),
                    "cost": statistics.fmean(one.attempt.cost for one in made),
                }
                for effort, made in efforts.items()
            },
        }


def solve_rate(rollouts: Sequence[Graded]) -> Rate:
    return rate((one.rollout.task, one.solved) for one in rollouts if one.grade.verdict != "error")


def evaluate(home: Home, fanout: Fanout, checkpoint: Checkpoint, cases: Sequence[Case]) -> Evaluation:
    policy, options = Policy(home, checkpoint), home.settings.evaluation
    orders = [Order(case, effort, options.samples, "held out") for effort in options.efforts for case in cases]
    groups = policy.roll_out(fanout, orders, f"Evaluating {checkpoint.id}")
    return Evaluation(
        checkpoint, policy.hint, [one for group in groups for one in group if one.grade.verdict != "error"]
    )


def compare(candidate: Evaluation, incumbent: Evaluation, significance: float) -> Comparison:
    ours, theirs = candidate.by_task(), incumbent.by_task()
    tasks = sorted(ours.keys() & theirs.keys())
    p_value = sign_flip_p_value([ours[task] - theirs[task] for task in tasks])
    return Comparison(
        id=stable_id([one.grade.id for one in (*candidate.rollouts, *incumbent.rollouts)], candidate.checkpoint.id),
        candidate=candidate.checkpoint.id,
        incumbent=incumbent.checkpoint.id,
        model=candidate.checkpoint.model,
        hint=candidate.hint,
        tasks=len(tasks),
        candidate_solve_rate=statistics.fmean(ours[task] for task in tasks) if tasks else None,
        incumbent_solve_rate=statistics.fmean(theirs[task] for task in tasks) if tasks else None,
        p_value=p_value,
        promoted=p_value <= significance,
    )


def sign_flip_p_value(differences: Sequence[float]) -> float:
    """The chance of so large a gain if each task had been as likely to favour either side.

    Exact, so that it stays honest with few tasks, where a bootstrap would promote on one lucky task.
    """
    steps = [round(difference * _RESOLUTION) for difference in differences]
    chances: dict[int, float] = {0: 1.0}
    for step in filter(None, steps):
        spread: dict[int, float] = defaultdict(float)
        for total, chance in chances.items():
            spread[total + step] += chance / 2
            spread[total - step] += chance / 2
        chances = {total: chance for total, chance in spread.items() if chance > 1e-15}
    return min(1.0, sum(chance for total, chance in chances.items() if total >= sum(steps)))
