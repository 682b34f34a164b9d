"""A batch's gradient."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from swe_flywheel.trainer.job.distributed import ALONE, Ranks
from swe_flywheel.trainer.job.losses import Loss, policy_loss, supervised_loss
from swe_flywheel.trainer.job_folder import Batch, JobSpec, LossMetrics, Sample
from swe_flywheel.trainer.modeling.logprobs import score
from swe_flywheel.trainer.modeling.packing import Pack, packs, share_of

(_IDLE,) = packs([{"prompt": [0], "samples": [Sample(tokens=[0], logprobs=[0.0], advantage=0.0)]}], 1)


def accumulate(
    model: Any,
    spec: JobSpec,
    batch: Batch,
    ranks: Ranks = ALONE,
    limit: int = 0,
    precision: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> LossMetrics:
    """Add the batch's gradient to the model's, a pack at a time."""
    rollouts = sum(len(group["samples"]) for group in batch["groups"])
    loss = kl = entropy = tokens = 0.0
    for pack in share_of(list(packs(batch["groups"], limit)), ranks.own, ranks.size):
        with precision():
            scores = score(model, pack or _IDLE, spec.temperature)
        found = _loss(spec, pack or _IDLE, scores.logprobs)
        # FSDP takes the mean over ranks, and the recipe wants the sum.
        (found.value * (ranks.size / rollouts if pack else 0.0)).backward()
        if pack:
            places = [place for _, row in pack.rows for place in row]
            loss, kl = loss + found.value.item(), kl + found.kl
            entropy, tokens = entropy + scores.entropies[places].sum().item(), tokens + len(places)
    loss, kl, entropy, tokens = ranks.total([loss, kl, entropy, tokens])
    return {"loss": loss / max(1, rollouts), "kl": kl / max(1, tokens), "entropy": entropy / max(1, tokens)}


def _loss(spec: JobSpec, pack: Pack, logprobs: torch.Tensor) -> Loss:
    def padded(rows: list[Any]) -> torch.Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(logprobs.device)

    samples, places = zip(*pack.rows, strict=True)
    rows, mask = logprobs[padded(list(places))], padded([[True] * len(row) for row in places])
    if spec.objective == "supervised":
        return supervised_loss(rows, mask)
    advantages = torch.tensor([sample["advantage"] for sample in samples], device=logprobs.device)
    sampled = padded([sample["logprobs"] for sample in samples])
    return policy_loss(rows, sampled, advantages, mask, spec.max_importance_ratio)
