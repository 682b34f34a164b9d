"""Computing the log-probability and entropy of each sampled token in a pack, under the model being trained."""

from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from swe_flywheel.trainer.job_folder import Group, Sample
from swe_flywheel.trainer.modeling.packing import Pack, pack_groups

_ROWS_AT_ONCE = 1024


class TokenScores(NamedTuple):
    """Scores of a pack's targets. Each is [targets], and only `logprobs` has a gradient."""

    logprobs: torch.Tensor
    entropies: torch.Tensor


def score_pack(model: Any, pack: Pack, temperature: float) -> TokenScores:
    """Run the model on a pack, and score its targets at a temperature."""
    return score_logits(pack_logits(model, pack), pack, temperature)


def pack_logits(model: Any, pack: Pack) -> torch.Tensor:
    """Run the model on a pack, and return the logits that predict its targets: [targets, vocab]."""
    logits: torch.Tensor = forward_pack(model, pack).logits[0]
    return logits


def forward_pack(model: Any, pack: Pack, **options: Any) -> Any:
    """Run the model on a pack, with any further `options`, and return its whole output."""

    def tensor(values: list[int]) -> torch.Tensor:
        return torch.tensor(values, device=model.device)

    return model(
        input_ids=tensor(pack.tokens)[None],
        position_ids=tensor(pack.positions)[None],
        attention_mask=None if pack.is_one_sequence() else _attention_mask(pack, model.device),
        logits_to_keep=tensor(pack.predictors),
        use_cache=False,
        **options,
    )


def score_logits(logits: torch.Tensor, pack: Pack, temperature: float) -> TokenScores:
    """Score a pack's targets, given their logits of [targets, vocab].

    In 32 bits, all their distributions together would take more memory than the model. So they are computed in
    chunks, and again in the backward pass.
    """
    targets = torch.tensor(pack.targets, device=logits.device)
    logprobs = []
    entropies = []
    for chunk in zip(logits.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True):
        chunk_logprobs, chunk_entropies = checkpoint(_score_chunk, *chunk, temperature, use_reentrant=False)
        logprobs.append(chunk_logprobs)
        entropies.append(chunk_entropies)
    return TokenScores(torch.cat(logprobs), torch.cat(entropies))


def _score_chunk(logits: torch.Tensor, targets: torch.Tensor, temperature: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Return log-probabilities and entropies, each [rows], from logits of [rows, vocab] and targets of [rows]."""
    logprobs = torch.log_softmax(logits.float() / temperature, dim=-1)
    return logprobs.gather(-1, targets[:, None])[:, 0], torch.special.entr(logprobs.detach().exp()).sum(-1)


def _attention_mask(pack: Pack, device: torch.device) -> torch.Tensor:
    """Return booleans of [1, 1, tokens, tokens] that show each token only its prompt and its own segment so far."""
    visible = torch.zeros(len(pack.tokens), len(pack.tokens), dtype=torch.bool, device=device)
    for segment in pack.segments:
        for seen in (segment.indices, segment.prompt):
            visible[segment.indices.start : segment.indices.stop, seen.start : seen.stop] = True
    return visible.tril()[None, None]


@torch.no_grad()
def packing_limit(model: Any, requested: int) -> int:
    """Return the most tokens that a pack may have for this model, up to `requested`.

    Our mask replaces the one that makes a sliding window, so a pack must fit in that window. The limit is 0 for a
    model that ignores the mask, as one with recurrent layers does, since its samples would see each other.
    """
    if not _obeys_mask(model):
        return 0
    return min(requested, getattr(model.config, "sliding_window", None) or requested)


def _obeys_mask(model: Any) -> bool:
    """Pack two samples, change the first, and return whether the second's log-probabilities stay the same."""

    def second_sample_logprobs(first_sample: list[int]) -> torch.Tensor:
        group = Group(prompt=[5, 6, 7], samples=[Sample(tokens=first_sample), Sample(tokens=[4, 3, 5])])
        (pack,) = pack_groups([group], limit=64)
        return score_pack(model, pack, 1.0).logprobs[len(first_sample) :]

    try:
        return torch.allclose(second_sample_logprobs([8, 9, 10]), second_sample_logprobs([1, 2, 10]), atol=1e-5)
    except (RuntimeError, ValueError, IndexError):
        return False
