"""From graded groups to the batch that a job trains on."""

from collections.abc import Sequence

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import Lambdas
from swe_flywheel.trainer.job_folder import Batch, Group, Sample
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.rewards import advantages, reward
from swe_flywheel.trainer.rl.rollouts import GradedGroup


def policy_batch(
    home: Home, checkpoint: str, step: int, groups: Sequence[Sequence[GradedGroup]], lambdas: Lambdas | None = None
) -> Batch:
    """An `error` leaves its group. The notes are the `Reward` records."""
    batch, lambdas = Batch(groups=[], notes=[]), lambdas or home.settings.training.lambdas
    for group in groups:
        trajectories = [(one, home.blobs.get_json(one.attempt.trajectory)) for one in group]
        kept = [(one, record) for one, record in trajectories if one.grade.verdict != "error" and record["tokens"]]
        if not kept:
            continue
        lengths = [len(record["logprobs"]) for _, record in kept]
        rewards = _rewards(home, checkpoint, step, [one for one, _ in kept], lengths, lambdas)
        samples = [
            Sample(tokens=record["tokens"], logprobs=record["logprobs"], advantage=earned.advantage)
            for (_, record), earned in zip(kept, rewards, strict=True)
        ]
        for sample, (_, record) in zip(samples, kept, strict=True):
            if not all(record.get("mask", ())):
                sample["mask"] = record["mask"]
        batch["groups"].append(Group(prompt=kept[0][1]["prompt"], samples=samples))
        batch["notes"] += [earned.model_dump() for earned in rewards]
    return batch


def _rewards(
    home: Home, checkpoint: str, step: int, group: list[GradedGroup], lengths: list[int], lambdas: Lambdas
) -> list[Reward]:
    cost_weight = getattr(lambdas, group[0].attempt.effort)
    values = [reward(one.solved, one.attempt.cost, cost_weight) for one in group]
    centred = advantages(values, lengths, home.settings.training.baseline)
    return [
        Reward(
            id=f"{checkpoint}/{one.rollout.id}",
            checkpoint=checkpoint,
            rollout=one.rollout.id,
            task=one.rollout.task,
            group=one.rollout.group or "",
            step=step,
            verifier_version=one.grade.version,
            effort=one.attempt.effort,
            success=one.solved,
            cost=one.attempt.cost,
            cost_weight=cost_weight,
            reward=value,
            trainable_tokens=length,
            advantage=advantage,
        )
        for one, value, length, advantage in zip(group, values, lengths, centred, strict=True)
    ]
