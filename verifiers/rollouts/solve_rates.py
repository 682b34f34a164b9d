"""Each task's solve rate under each checkpoint, from its stored rollouts."""

from collections import defaultdict
from collections.abc import Sequence

from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.forfeits import forfeits


def solve_rates(home: Home, tasks: Sequence[str]) -> dict[str, dict[str, dict[str, float]]]:
    """By task and then by checkpoint, oldest first. Each rollout counts with its newest grade that is no error."""
    solved = {
        one.rollout: one.verdict == "pass" for one in home.store.find(Grade, task=tasks) if one.verdict != "error"
    }
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for rollout in home.store.find(Rollout, task=tasks, origin=["model", "prediction"]):
        if rollout.id in solved:
            # Within a job, the weights are stamped `CHECKPOINT@STEP`.
            name = rollout.attempt.checkpoint.partition("@")[0] if rollout.attempt else rollout.author
            outcomes[rollout.task][name].append(solved[rollout.id] and not forfeits(home, rollout))
    return {
        task: {name: {"value": sum(one) / len(one), "solved": sum(one), "n": len(one)} for name, one in found.items()}
        for task, found in outcomes.items()
    }
