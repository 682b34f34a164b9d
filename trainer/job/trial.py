"""The job's side of the sampler's trial: weights with a made-up update, and the scores of what was drawn from them.

A new adapter changes nothing, so a sampler that ignored it would pass a trial of the weights as they are.
"""

from collections.abc import Iterator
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
_NOISE_SIZES = [2 ** (step / 2) for step in range(-20, 3)]
_UPDATE_KL = 0.15
"""Per token. It is well above rounding's, and leaves the model much as it was."""


@contextmanager
def made_up_update(learner: Learner, text: list[int]) -> Iterator[None]:
    """Add noise to some trained weights during the block, enough to change the predictions on `text`.

    It goes on all of an adapter's layers, and on the vectors of a whole model, which are cheap to copy and put back.
    """
    weights = learner.weights
    chosen = [weight for name, weight in weights.items() if "lora_B" in name or weight.ndim == 1]
    originals = [own_shard(weight).clone() for weight in chosen]
    generator = torch.Generator().manual_seed(learner.ranks.rank)
    noises = [torch.randn(original.shape, generator=generator).to(original) for original in originals]

    def add_noise(size: float) -> None:
        for weight, original, noise in zip(chosen, originals, noises, strict=True):
            own_shard(weight).copy_(original + size * noise)

    before = _predictions(learner, text)
    try:
        for size in _NOISE_SIZES:
            add_noise(size)
            kl = torch.nn.functional.kl_div(before, _predictions(learner, text), reduction="batchmean", log_target=True)
            if learner.ranks.sum([kl.item()])[0] >= _UPDATE_KL * learner.ranks.size:
                break
        yield
    finally:
        add_noise(0)


def score_trial(learner: Learner, trial: Batch) -> TrialScores:
    """Measure how well a sampler's tokens and log-probabilities agree with the model. Every rank scores all."""
    log_likelihoods = dict.fromkeys((1.0, *_EXPONENTS), 0.0)
    tokens = 0
    kl = 0.0
    with learner.inference():
        for pack in pack_groups(trial["groups"], learner.pack_limit):
            output = forward_pack(learner.model, pack)
            indices = pack.target_indices()
            logprobs = {}
            for exponent in log_likelihoods:
                logprobs[exponent] = output.scores(learner.spec.temperature / exponent).logprobs[indices]
                log_likelihoods[exponent] += logprobs[exponent].sum().item()
            reported = torch.tensor([value for packed in pack.samples for value in packed.sample["logprobs"]])
            kl += estimate_kl(logprobs[1.0].cpu() - reported)
            tokens += len(indices)
    evidence = [(exponent, log_likelihoods[exponent] - log_likelihoods[1.0]) for exponent in _EXPONENTS]
    return TrialScores(tokens=tokens, kl=kl / max(1, tokens), evidence=evidence)


def _predictions(learner: Learner, text: list[int]) -> torch.Tensor:
    """Return the log-probabilities, [tokens, vocab], of what follows each token of a text but the last."""
    (pack,) = pack_groups([Group(prompt=text[:1], samples=[Sample(tokens=text[1:])])], 0)
    with learner.inference():
        (logits,) = forward_pack(learner.model, pack).reduce_logits(lambda logits, _: (logits.float(),))
    return torch.log_softmax(logits / learner.spec.temperature, -1)
