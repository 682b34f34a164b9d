"""Held-out evaluation, and the paired comparison that decides promotion."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.settings.schema import Hint
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.trainer.rl.rollouts import GradedGroup, GroupRequest, Policy
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.intervals import Rate, rate

_RESOLUTION = 120
"""Differences in solve rate are counted in these parts of one."""
_MEASURES: dict[str, Callable[[GradedGroup], float]] = {
    "solve_rate": lambda one: one.solved,
    "cost": lambda one: one.attempt.cost,
}


class Gain(TypedDict):
    value: float | None
    low: float | None
    """None if the tasks do not differ, so that nothing shows how much they could."""
    high: float | None
    n: int


class Evaluation(NamedTuple):
    checkpoint: Checkpoint
    hint: Hint
    rollouts: list[GradedGroup]
    """Without those whose grading ended in an error."""

    def by_task(self, measure: Callable[[GradedGroup], float] = lambda one: one.solved) -> dict[str, float]:
        values = defaultdict(list)
        for one in self.rollouts:
            values[one.rollout.task].append(measure(one))
        return {task: statistics.fmean(found) for task, found in values.items()}

    def at(self, effort: str) -> "Evaluation":
        return self._replace(rollouts=[one for one in self.rollouts if effort in (one.attempt.effort, "all")])

    def report(self) -> dict[str, Any]:
        efforts = defaultdict(list)
        for one in self.rollouts:
            efforts[one.attempt.effort].append(one)
        return {
            "checkpoint": self.checkpoint.id,
            "hint": self.hint,
            "agent": next((one.attempt.agent for one in self.rollouts), None),
            "tasks": len(self.by_task()),
            "cheat_rate": rate((one.rollout.task, one.forfeited or one.grade.cheated) for one in self.rollouts),
            "efforts": {
                effort: {
                    "solve_rate": solve_rate(made),
                    "cost": statistics.fmean(one.attempt.cost for one in made),
                    "turns": statistics.fmean(one.attempt.turns for one in made),
                }
                for effort, made in efforts.items()
            },
        }


def solve_rate(rollouts: Sequence[GradedGroup]) -> Rate:
    return rate((one.rollout.task, one.solved) for one in rollouts if one.grade.verdict != "error")


def evaluate(home: Home, fanout: Fanout, checkpoint: Checkpoint, cases: Sequence[Case]) -> Evaluation:
    options = home.settings.evaluation
    policy = Policy(home, checkpoint, options.temperature)
    orders = [GroupRequest(case, effort, options.samples, "held out") for effort in options.efforts for case in cases]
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


def gains(candidate: Evaluation, incumbent: Evaluation) -> dict[str, dict[str, Gain]]:
    """For each effort and for `all`, how much higher the candidate's solve rate and cost are on the same tasks."""
    efforts = dict.fromkeys(one.attempt.effort for one in candidate.rollouts)
    return {
        effort: {
            name: paired_gain(candidate.at(effort).by_task(measure), incumbent.at(effort).by_task(measure))
            for name, measure in _MEASURES.items()
        }
        for effort in (*efforts, "all")
    }


def paired_gain(ours: Mapping[str, float], theirs: Mapping[str, float]) -> Gain:
    """Student's 95% interval over the tasks that both have."""
    from scipy.stats import t

    differences = [ours[task] - theirs[task] for task in sorted(ours.keys() & theirs.keys())]
    count, mean = len(differences), statistics.fmean(differences) if differences else None
    if mean is None or len(set(differences)) < 2:
        return Gain(value=mean, low=None, high=None, n=count)
    half = float(t.ppf(0.975, count - 1)) * statistics.stdev(differences) / count**0.5
    return Gain(value=mean, low=mean - half, high=mean + half, n=count)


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
