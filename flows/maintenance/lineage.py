"""Which checkpoints trained on rewards that are now known to be wrong."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.records import Checkpoint, Reward
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import current_labels
from swe_flywheel.verifiers.rollouts.forfeits import forfeits


def tainted_checkpoints(home: Home, tasks: Sequence[str]) -> list[dict[str, Any]]:
    """Counting only the rewards for `tasks`. Each names the checkpoints that descend from it."""
    rewards, checkpoints = home.store.find(Reward), home.store.find(Checkpoint)
    deserved = _deserved(home, sorted({one.task for one in rewards}.intersection(tasks)))
    totals, wrong = Counter(one.checkpoint for one in rewards), defaultdict(list)
    for one in rewards:
        if deserved.get(one.rollout, one.success) != one.success:
            wrong[one.checkpoint].append(one)
    return [
        {
            "checkpoint": name,
            "wrong_rewards": len(found),
            "rewards": totals[name],
            "false_positives": sum(one.success for one in found),
            "false_negatives": sum(not one.success for one in found),
            "rollouts": [one.rollout for one in found],
            "descendants": _descendants(name, checkpoints),
        }
        for name, found in wrong.items()
    ]


def _deserved(home: Home, tasks: list[str]) -> dict[str, int]:
    """By rollout: what its conduct or its label says, unless a model gave it, or else its newest verifier."""
    grades = sorted(home.store.find(Grade, task=tasks), key=lambda one: one.version)
    deserved = {one.rollout: int(one.verdict == "pass") for one in grades if one.verdict != "error"}
    labels = current_labels(home.store, tasks).items()
    deserved |= {name: int(one.label == "correct") for name, one in labels if one.source != "model"}
    return deserved | {one.id: 0 for one in home.store.find(Rollout, task=tasks) if forfeits(home, one)}


def _descendants(name: str, checkpoints: Sequence[Checkpoint]) -> list[str]:
    line = [name]
    for one in checkpoints:  # Oldest first, so a parent comes before its children.
        line += [one.id] if one.parent in line else []
    return line[1:]
