"""Guessing the next few tokens. A guess only saves time: the sampler draws every token from the target itself."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from swe_flywheel.trainer.modeling.draft_model import DSpark, Vocabulary
from swe_flywheel.trainer.sampling.local.kv_layouts import Branches, Noter

_MATCH_SIZES = (4, 3, 2)


class Proposer(Protocol):
    @property
    def noter(self) -> Noter | None: ...

    def propose(self, decoder: Branches, parents: list[int], texts: Sequence[list[int]]) -> list[list[int]]:
        """Each text is all that one of the decoder's places has seen, and a token more."""


class NGrams:
    """What followed the text's last few tokens when they last occurred in it."""

    noter = None

    def __init__(self, most: int) -> None:
        self._most = most

    def propose(self, decoder: Branches, parents: list[int], texts: Sequence[list[int]]) -> list[list[int]]:
        return [continuation(text, self._most) for text in texts]


def continuation(text: list[int], most: int) -> list[int]:
    ends = [end for end in range(len(text) - 1, 0, -1) if text[end - 1] == text[-1]]
    for size in _MATCH_SIZES:
        for end in ends:
            if end >= size and text[end - size : end] == text[-size:]:
                return text[end : end + most]
    return []


class Drafted:
    """The draft's likeliest tokens, for as long as it gives them all a chance of `confidence` to be accepted."""

    def __init__(self, draft: DSpark, target: Any, confidence: float) -> None:
        self._draft, self._confidence = draft.to(target.device, target.dtype).eval(), confidence
        self._words = Vocabulary(target.get_input_embeddings().weight, target.get_output_embeddings().weight)

    def noter(self, hidden_states: tuple[torch.Tensor, ...], positions: torch.Tensor) -> torch.Tensor:
        return self._draft.context(self._draft.features(hidden_states), positions)

    def propose(self, decoder: Branches, parents: list[int], texts: Sequence[list[int]]) -> list[list[int]]:
        previous = torch.tensor([text[-1] for text in texts], device=decoder.notes.device)
        hidden = self._draft.blocks(decoder.notes, decoder.sees[parents], previous, self._words)
        chance, guesses = torch.ones(len(texts), device=hidden.device), [list[int]() for _ in texts]
        for place in hidden.unbind(1):
            bias, odds = self._draft.after(place, previous)
            chance = chance * odds.float().sigmoid()
            if not (rows := (chance >= self._confidence).nonzero()[:, 0].tolist()):
                break
            previous = (self._draft.base_logits(place, self._words) + bias).argmax(-1)
            for row, token in zip(rows, previous[rows].tolist(), strict=True):
                guesses[row].append(token)
        return guesses
