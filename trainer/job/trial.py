"""The job's side of the sampler's trial: weights with a made-up update, and the scores of what was drawn from them.

A new adapter changes nothing, so a sampler that ignored it would pass a trial of the weights as they are.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from swe_flywheel.trainer.job.distributed import own_shard
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.losses import estimate_kl
from swe_flywheel.trainer.job_folder import Batch, Group, Sample, TrialScores
from swe_flywheel.trainer.modeling.logprobs import forward_pack
from swe_flywheel.trainer.modeling.packing import pack_groups

_EXPONENTS = (0.5, 0.85, 0.95, 1.05, 1.15, 1.5)
"""A trial compares the model's distribution with these powers of it. Those above 1 are sharper."""
_UPDATE_KL = 0.15
"""Per token. It is well above rounding's, and leaves the model much as it was."""
_FIRST_NOISE, _MOST_NOISE = 2**-6, 2**6
"""Over a weight's own magnitude, which counts as at least `_LEAST_MAGNITUDE`."""
_LEAST_MAGNITUDE = 0.02


@contextmanager
def made_up_update(learner: Learner, text: list[int]) -> Iterator[None]:
    """Add noise to every trained layer during the block, enough to change the predictions on `text`."""
    shards = [own_shard(weight) for name, weight in learner.weights.items() if "lora_A" not in name]
    originals = [shard.to("cpu", copy=True) for shard in shards]
    magnitudes = [max(_LEAST_MAGNITUDE, shard.square().mean().nan_to_num().sqrt().item()) for shard in shards]

    def add_noise(size: float) -> None:
        """It is the same noise each time, drawn again so that it takes no memory."""
        generator = torch.Generator(shards[0].device).manual_seed(learner.ranks.rank)
        for shard, magnitude in zip(shards, magnitudes, strict=True):
            shard.add_(torch.empty_like(shard).normal_(generator=generator), alpha=size * magnitude)

    before = _predictions(learner, text)
    try:
        add_noise(size := _FIRST_NOISE)
        while size < _MOST_NOISE:
            kl = torch.nn.functional.kl_div(before, _predictions(learner, text), reduction="batchmean", log_target=True)
            reached = learner.ranks.from_first(kl.item()) / _UPDATE_KL
            if not reached < 1:
                break
            more = size * (1.1 / max(reached, 0.1) ** 0.5 - 1)  # A KL grows with the square of the noise.
            add_noise(more)
            size += more
        yield
    finally:
        for shard, original in zip(shards, originals, strict=True):
            shard.copy_(original)


def trainer_logprobs(learner: Learner, trial: Batch, exponents: Sequence[float] = (1.0, *_EXPONENTS)) -> torch.Tensor:
    """Score a trial's tokens under powers of the model's distribution: [exponents, tokens]. Every rank scores all."""
    parts = []
    with learner.inference():
        for pack in pack_groups(trial["groups"], learner.pack_limit):
            output = forward_pack(learner.model, pack)
            rows = [output.scores(learner.spec.temperature / exponent).logprobs for exponent in exponents]
            parts.append(torch.stack(rows)[:, pack.target_indices()].cpu())
    return torch.cat(parts, dim=1)


def reported_logprobs(learner: Learner, trial: Batch) -> torch.Tensor:
    """Return the sampler's log-probabilities for a trial's tokens, [tokens], in the order of `trainer_logprobs`."""
    packs = pack_groups(trial["groups"], learner.pack_limit)
    return torch.tensor([value for pack in packs for packed in pack.samples for value in packed.sample["logprobs"]])


def applied_share(reported: torch.Tensor, updated: torch.Tensor, original: torch.Tensor) -> float:
    """Regress the sampler's change in log-probability on the trainer's. Rounding averages out, unlike in a KL."""
    change = updated - original
    return float(change @ (reported - original) / (change @ change)) if change.any() else 1.0


def agreement(reported: torch.Tensor, logprobs: torch.Tensor) -> TrialScores:
    """Compare `reported_logprobs` with `trainer_logprobs`."""
    own, *others = logprobs
    evidence = [(exponent, (other - own).sum().item()) for exponent, other in zip(_EXPONENTS, others, strict=True)]
    return TrialScores(tokens=len(own), kl=estimate_kl(own - reported) / len(own), evidence=evidence)


def score_trial(learner: Learner, trial: Batch) -> TrialScores:
    """Measure how well a sampler's tokens and log-probabilities agree with the model as it is."""
    return agreement(reported_logprobs(learner, trial), trainer_logprobs(learner, trial))


def _predictions(learner: Learner, text: list[int]) -> torch.Tensor:
    """Return the log-probabilities, [tokens, vocab], of what follows each token of a text but the last."""
    (pack,) = pack_groups([Group(prompt=text[:1], samples=[Sample(tokens=text[1:])])], 0)
    with learner.inference():
        (logits,) = forward_pack(learner.model, pack).reduce_logits(lambda logits, _: (logits.float(),))
    return torch.log_softmax(logits / learner.spec.temperature, -1)
