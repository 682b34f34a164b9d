"""Guessing the next few tokens, for speculative decoding.

A guess can only save time. It never changes a sample, since the sampler draws every token from the target model.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from swe_flywheel.trainer.modeling.draft_model import DSpark, Vocabulary
from swe_flywheel.trainer.sampling.local.kv_layouts import DraftContextFunction, TreeDecoder

_NGRAM_SIZES = (4, 3, 2)


class TokenProposer(Protocol):
    """Guesses how texts will continue."""

    @property
    def context_function(self) -> DraftContextFunction | None:
        """What the decoder must compute and keep for each token, if anything."""

    def propose(self, decoder: TreeDecoder, parents: list[int], texts: Sequence[list[int]]) -> list[list[int]]:
        """Guess what follows each text. `texts[i]` is the prefix of the decoder's row `parents[i]`, plus a token."""


class NGramProposer:
    """Guesses that a text will repeat itself."""

    context_function = None

    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens

    def propose(self, decoder: TreeDecoder, parents: list[int], texts: Sequence[list[int]]) -> list[list[int]]:
        """Guess each text's `ngram_continuation`."""
        return [ngram_continuation(text, self._most_tokens) for text in texts]


def ngram_continuation(text: list[int], most_tokens: int) -> list[int]:
    """Return what followed the latest earlier occurrence of the text's last 4, 3 or 2 tokens, or nothing."""
    ends = [end for end in range(len(text) - 1, 0, -1) if text[end - 1] == text[-1]]
    for size in _NGRAM_SIZES:
        for end in ends:
            if end >= size and text[end - size : end] == text[-size:]:
                return text[end : end + most_tokens]
    return []


class DraftProposer:
    """Guesses with a draft model."""

    def __init__(self, draft: DSpark, target: Any, confidence: float) -> None:
        self._draft = draft.to(target.device, target.dtype).eval()
        self._confidence = confidence
        self._vocabulary = Vocabulary(target.get_input_embeddings().weight, target.get_output_embeddings().weight)

    def context_function(self, hidden_states: tuple[torch.Tensor, ...], positions: torch.Tensor) -> torch.Tensor:
        """Compute the draft's keys and values for new tokens. See `DSpark.features` and `context` for the shapes."""
        return self._draft.context(self._draft.features(hidden_states), positions)

    def propose(self, decoder: TreeDecoder, parents: list[int], texts: Sequence[list[int]]) -> list[list[int]]:
        """Guess the draft's likeliest tokens, until its chance that all are accepted falls below `confidence`."""
        previous = torch.tensor([text[-1] for text in texts], device=decoder.draft_context.device)
        blocks = self._draft.blocks(decoder.draft_context, decoder.visible[parents], previous, self._vocabulary)
        chance_accepted = torch.ones(len(texts), device=blocks.device)
        guesses: list[list[int]] = [[] for _ in texts]
        for hidden in blocks.unbind(1):
            bias, log_odds = self._draft.heads(hidden, previous)
            chance_accepted = chance_accepted * log_odds.float().sigmoid()
            confident = (chance_accepted >= self._confidence).nonzero()[:, 0].tolist()
            if not confident:
                break
            previous = (self._draft.base_logits(hidden, self._vocabulary) + bias).argmax(-1)
            for index, token in zip(confident, previous[confident].tolist(), strict=True):
                guesses[index].append(token)
        return guesses
