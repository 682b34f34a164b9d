"""What the model in training makes of a pack's sampled tokens."""

from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from swe_flywheel.trainer.job_folder import Group, Sample
from swe_flywheel.trainer.modeling.packing import Pack, packs

_ROWS_AT_ONCE = 1024
_TRIAL = [Group(prompt=[5, 6, 7], samples=[Sample(tokens=[8, 9, 10]), Sample(tokens=[4, 3, 5])])]


class Scores(NamedTuple):
    """One value for each of the pack's targets."""

    logprobs: torch.Tensor
    entropies: torch.Tensor


def score(model: Any, pack: Pack, temperature: float) -> Scores:
    return scores_from(logits_of(model, pack), pack, temperature)


def token_logprobs(model: Any, prompt: list[int], tokens: torch.Tensor, temperature: float) -> torch.Tensor:
    """Of each row of `tokens` after the prompt."""
    groups = (Group(prompt=prompt, samples=[Sample(tokens=row)]) for row in tokens.tolist())
    return torch.stack([score(model, pack, temperature).logprobs for pack in packs(groups, 0)])


def logits_of(model: Any, pack: Pack) -> torch.Tensor:
    logits: torch.Tensor = read_pack(model, pack).logits[0]
    return logits


def read_pack(model: Any, pack: Pack, **options: Any) -> Any:
    def tensor(values: list[int]) -> torch.Tensor:
        return torch.tensor(values, device=model.device)

    return model(
        input_ids=tensor(pack.tokens)[None],
        position_ids=tensor(pack.positions)[None],
        attention_mask=None if pack.is_plain() else _attention(pack, model.device),
        logits_to_keep=tensor(pack.readers),
        use_cache=False,
        **options,
    )


def scores_from(logits: torch.Tensor, pack: Pack, temperature: float) -> Scores:
    # Probabilities over the whole vocabulary, in 32 bits, would outweigh the model if all were kept.
    targets = torch.tensor(pack.targets, device=logits.device)
    parts = zip(logits.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True)
    scored = [checkpoint(_scores, *part, temperature, use_reentrant=False) for part in parts]
    return Scores(*(torch.cat(column) for column in zip(*scored, strict=True)))


def _scores(logits: torch.Tensor, targets: torch.Tensor, temperature: float) -> tuple[torch.Tensor, torch.Tensor]:
    logprobs = torch.log_softmax(logits.float() / temperature, dim=-1)
    return logprobs.gather(-1, targets[:, None])[:, 0], torch.special.entr(logprobs.detach().exp()).sum(-1)


def _attention(pack: Pack, device: torch.device) -> torch.Tensor:
    sees = torch.zeros(len(pack.tokens), len(pack.tokens), dtype=torch.bool, device=device)
    for own, prompt in pack.pieces:
        for seen in (own, prompt):
            sees[own.start : own.stop, seen.start : seen.stop] = True
    return sees.tril()[None, None]


@torch.no_grad()
def packing_limit(model: Any, wanted: int) -> int:
    """0 for a model that ignores the mask, as one with recurrent layers does: its samples would see each other."""
    (pack,) = packs(_TRIAL, 64)
    second = pack.rows[-1][1]
    try:
        before = score(model, pack, 1.0).logprobs[second.start :]
        pack.tokens[3:5] = [1, 2]
        apart = torch.allclose(before, score(model, pack, 1.0).logprobs[second.start :], atol=1e-5)
    except (RuntimeError, ValueError, IndexError):
        apart = False
    # Our mask takes the place of the one that makes a window.
    return min(wanted, getattr(model.config, "sliding_window", None) or wanted) if apart else 0
