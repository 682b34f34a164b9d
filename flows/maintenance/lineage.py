"""Finds the checkpoints that trained on rewards which are now known to be wrong."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from typing_extensions import TypedDict

from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.records import Checkpoint, Reward
from swe_flywheel.verifiers.rollouts.success import deserved_successes


class TaintedCheckpoint(TypedDict):
    """A checkpoint whose training used wrong rewards."""

    checkpoint: str
    wrong_rewards: int
    rewards: int
    """All that it trained on, for any task."""
    false_positives: int
    false_negatives: int
    rollouts: list[str]
    """Those that got a wrong reward."""
    descendants: list[str]
    """The checkpoints that were trained from it."""


def tainted_checkpoints(home: Home, tasks: Sequence[str]) -> list[TaintedCheckpoint]:
    """List the checkpoints that trained on a wrong reward for one of `tasks`."""
    rewards = home.store.find(Reward)
    checkpoints = home.store.find(Checkpoint)
    deserved = deserved_successes(home, sorted({reward.task for reward in rewards}.intersection(tasks)))
    totals = Counter(reward.checkpoint for reward in rewards)
    wrong_by_checkpoint = defaultdict(list)
    for reward in rewards:
        if reward.rollout in deserved and deserved[reward.rollout] != reward.success:
            wrong_by_checkpoint[reward.checkpoint].append(reward)
    return [
        TaintedCheckpoint(
            checkpoint=checkpoint,
            wrong_rewards=len(wrong),
            rewards=totals[checkpoint],
            false_positives=sum(reward.success for reward in wrong),
            false_negatives=sum(not reward.success for reward in wrong),
            rollouts=[reward.rollout for reward in wrong],
            descendants=_descendants(checkpoint, checkpoints),
        )
        for checkpoint, wrong in wrong_by_checkpoint.items()
    ]


def _descendants(ancestor: str, checkpoints: Sequence[Checkpoint]) -> list[str]:
    descendants: list[str] = []
    for checkpoint in checkpoints:  # Oldest first, so a parent comes before its children.
        if checkpoint.parent == ancestor or checkpoint.parent in descendants:
            descendants.append(checkpoint.id)
    return descendants
