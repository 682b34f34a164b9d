"""Accumulating a batch's gradient, one pack at a time, over all the ranks."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from swe_flywheel.trainer.job.distributed import Ranks
from swe_flywheel.trainer.job.losses import Loss, policy_loss, supervised_loss
from swe_flywheel.trainer.job_folder import Batch, Group, JobSpec, LossMetrics, Sample
from swe_flywheel.trainer.modeling.logprobs import forward_pack
from swe_flywheel.trainer.modeling.packing import Pack, pack_groups, packs_for_rank

# A rank with no pack left must still take part in the others' passes. It runs this one, with a weight of zero.
(_FILLER_PACK,) = pack_groups([Group(prompt=[0], samples=[Sample(tokens=[0], logprobs=[0.0], advantage=0.0)])], 1)


def accumulate_gradient(
    model: Any,
    spec: JobSpec,
    batch: Batch,
    ranks: Ranks,
    pack_limit: int,
    autocast: Callable[[], AbstractContextManager[Any]],
) -> LossMetrics:
    """Add the gradient of the batch's loss, averaged over its rollouts, to the model's gradient."""
    rollouts = len(batch.get("notes", ())) or sum(len(group["samples"]) for group in batch["groups"])
    packs = list(pack_groups(batch["groups"], pack_limit))
    loss = kl = entropy = tokens = 0.0
    for pack in packs_for_rank(packs, ranks.rank, ranks.size):
        with autocast():
            scores = forward_pack(model, pack or _FILLER_PACK).scores(spec.temperature)
        pack_loss = _pack_loss(spec, pack or _FILLER_PACK, scores.logprobs)
        # FSDP averages the gradients over the ranks, and we want their sum.
        weight = ranks.size / rollouts if pack else 0.0
        (pack_loss.value * weight).backward()
        if pack:
            indices = pack.target_indices()
            loss += pack_loss.value.item()
            kl += pack_loss.kl
            entropy += scores.entropies[indices].sum().item()
            tokens += len(indices)
    loss, kl, entropy, tokens = ranks.sum([loss, kl, entropy, tokens])
    return LossMetrics(loss=loss / max(1, rollouts), kl=kl / max(1, tokens), entropy=entropy / max(1, tokens))


def _pack_loss(spec: JobSpec, pack: Pack, logprobs: torch.Tensor) -> Loss:
    """Arrange a pack's log-probabilities, [targets], as [rollouts, tokens], and apply the job's loss to them."""

    def padded(rows: list[Any]) -> torch.Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(logprobs.device)

    by_rollout = logprobs[padded([packed.targets for packed in pack.samples])]
    mask = padded([[True] * len(packed.targets) for packed in pack.samples])
    if spec.objective == "supervised":
        return supervised_loss(by_rollout, mask)
    advantages = torch.tensor([packed.sample["advantage"] for packed in pack.samples], device=logprobs.device)
    sampler_logprobs = padded([packed.sample["logprobs"] for packed in pack.samples])
    return policy_loss(by_rollout, sampler_logprobs, advantages, mask, spec.max_importance_ratio)
