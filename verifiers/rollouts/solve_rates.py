"""Each task's solve rate under each checkpoint, from its stored rollouts."""

from collections import defaultdict
from collections.abc import Sequence

from typing_extensions import TypedDict

from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.success import is_success


class SolveRate(TypedDict):
    """The share of `n` rollouts that succeeded."""

    value: float
    solved: int
    n: int


def solve_rates(home: Home, tasks: Sequence[str]) -> dict[str, dict[str, SolveRate]]:
    """Compute solve rates by task and then by checkpoint, oldest first.

    Each rollout counts with its newest grade that is not an error. A prediction counts under its model's name.
    """
    grades = {grade.rollout: grade for grade in home.store.find(Grade, task=tasks) if grade.verdict != "error"}
    successes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for rollout in home.store.find(Rollout, task=tasks, origin=["model", "prediction"]):
        if rollout.id in grades:
            # Within a job, the weights are stamped `CHECKPOINT@STEP`.
            checkpoint = rollout.attempt.checkpoint.partition("@")[0] if rollout.attempt else rollout.author
            successes[rollout.task][checkpoint].append(bool(is_success(home, rollout, grades[rollout.id])))
    return {
        task: {checkpoint: _solve_rate(outcomes) for checkpoint, outcomes in by_checkpoint.items()}
        for task, by_checkpoint in successes.items()
    }


def _solve_rate(outcomes: Sequence[bool]) -> SolveRate:
    return {"value": sum(outcomes) / len(outcomes), "solved": sum(outcomes), "n": len(outcomes)}
