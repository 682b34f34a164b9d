"""Drawing tokens. Each sample has random numbers of its own, so neither batching nor speculation changes it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from random import Random

import torch


@dataclass
class SampleInProgress:
    place: int
    """The row of the logits that predicts its next token."""
    chance: Random
    prompt: list[int]
    budget: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    seconds: float = 0.0

    def is_open(self, ends: Container[int]) -> bool:
        return self.tokens[-1] not in ends and len(self.tokens) < self.budget


def extend(
    replies: list[SampleInProgress],
    logits: torch.Tensor,
    guesses: Sequence[int | None],
    temperature: float,
    ends: Container[int],
) -> None:
    """A guess is accepted only if it is the very token that was drawn. The next place has then read it already."""
    while replies:
        places = {place: row for row, place in enumerate(dict.fromkeys(one.place for one in replies))}
        logprobs = _distribution(logits[list(places)].float(), temperature).cpu()
        cumulative = logprobs.exp().cumsum(dim=-1, dtype=torch.float64)
        for one in replies:
            row = places[one.place]
            token = int(torch.searchsorted(cumulative[row], one.chance.random() * cumulative[row, -1]))
            one.tokens.append(token)
            one.logprobs.append(float(logprobs[row, token]))
        replies = [one for one in replies if one.is_open(ends) and one.tokens[-1] == guesses[one.place]]
        for one in replies:
            one.place += 1


def _distribution(logits: torch.Tensor, temperature: float) -> torch.Tensor:
    """Its logarithm. At 0 the likeliest token has it all."""
    if temperature:
        return torch.log_softmax(logits / temperature, dim=-1)
    return torch.full_like(logits, -torch.inf).scatter(-1, logits.argmax(-1, keepdim=True), 0.0)
