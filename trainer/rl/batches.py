"""Turning graded rollouts into the batch that a job trains on."""

from collections import defaultdict
from collections.abc import Sequence

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.training import Lambdas
from swe_flywheel.trainer.agents.transcript import TokenSequence, TranscriptRecord
from swe_flywheel.trainer.job_folder import Batch, Group, Sample
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.grading import GradedRollout
from swe_flywheel.trainer.rl.rewards import advantages, reward


def policy_batch(
    home: Home, checkpoint: str, step: int, groups: Sequence[Sequence[GradedRollout]], lambdas: Lambdas | None = None
) -> Batch:
    """Compute each rollout's reward and advantage, and return the batch, with the `Reward` records as its notes.

    A rollout whose grade is an error, or that has no tokens, is left out of its group. `checkpoint` is the id that
    the job's checkpoint will have. `lambdas` default to the configured ones.

    Each of a rollout's sequences is a sample with that rollout's advantage.
    """
    lambdas = lambdas or home.settings.training.lambdas
    batch = Batch(groups=[], notes=[])
    for group in groups:
        rollouts = []
        transcripts = []
        for graded in group:
            transcript: TranscriptRecord = home.blobs.get_json(graded.attempt.trajectory)
            if graded.grade.verdict != "error" and transcript["tokens"]:
                rollouts.append(graded)
                transcripts.append(transcript)
        if not rollouts:
            continue
        sequences = [[transcript, *transcript.get("more_sequences", ())] for transcript in transcripts]
        lengths = [sum(len(sequence["logprobs"]) for sequence in own) for own in sequences]
        records = _reward_records(home, checkpoint, step, rollouts, lengths, lambdas)
        by_prompt = defaultdict(list)
        for own, record in zip(sequences, records, strict=True):
            for sequence in own:
                by_prompt[tuple(sequence["prompt"])].append(_sample(sequence, record.advantage))
        batch["groups"] += [Group(prompt=list(prompt), samples=samples) for prompt, samples in by_prompt.items()]
        batch["notes"] += [record.model_dump() for record in records]
    return batch


def _sample(sequence: TokenSequence, advantage: float) -> Sample:
    """Return a sequence as a training sample. The mask is left out if every token was sampled."""
    sample = Sample(tokens=sequence["tokens"], logprobs=sequence["logprobs"], advantage=advantage)
    if not all(sequence.get("mask", ())):  # The transcripts of older homes have no mask.
        sample["mask"] = sequence["mask"]
    return sample


def _reward_records(
    home: Home, checkpoint: str, step: int, group: list[GradedRollout], lengths: list[int], lambdas: Lambdas
) -> list[Reward]:
    """Compute the rewards and advantages of one group. `lengths` counts each rollout's sampled tokens."""
    cost_weight = getattr(lambdas, group[0].attempt.effort)
    rewards = [reward(graded.solved, graded.attempt.cost, cost_weight) for graded in group]
    group_advantages = advantages(rewards, lengths, home.settings.training.baseline)
    return [
        Reward(
            id=f"{checkpoint}/{graded.rollout.id}",
            checkpoint=checkpoint,
            rollout=graded.rollout.id,
            task=graded.rollout.task,
            group=graded.rollout.group or "",
            step=step,
            verifier_version=graded.grade.version,
            effort=graded.attempt.effort,
            success=graded.solved,
            cost=graded.attempt.cost,
            cost_weight=cost_weight,
            reward=value,
            trainable_tokens=length,
            advantage=advantage,
            proved_wrong=graded.proved_wrong,
        )
        for graded, value, length, advantage in zip(group, rewards, lengths, group_advantages, strict=True)
    ]
