"""Drawing tokens from logits. Each sample has its own random numbers, so batching and speculation cannot change it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from random import Random

import torch


@dataclass
class SampleInProgress:
    """A completion that is being sampled."""

    row: int
    """The row of the logits that predicts its next token."""
    rng: Random
    prompt: list[int]
    budget: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    seconds: float = 0.0

    def is_unfinished(self, end_tokens: Container[int]) -> bool:
        """Return whether it has neither drawn an end token nor used up its budget."""
        return self.tokens[-1] not in end_tokens and len(self.tokens) < self.budget


def draw_tokens(
    samples: list[SampleInProgress],
    logits: torch.Tensor,
    guesses: Sequence[int | None],
    temperature: float,
    end_tokens: Container[int],
) -> None:
    """Draw the next token of each sample from its row of `logits`, which is [rows, vocab].

    `guesses[row]` is the token that the model was fed after that row, if any. A sample that draws exactly this token
    goes on to draw from the next row too. A guess is accepted in no other way.
    """
    while samples:
        rows = list(dict.fromkeys(sample.row for sample in samples))
        index_of_row = {row: index for index, row in enumerate(rows)}
        logprobs = _log_distribution(logits[rows].float(), temperature).cpu()
        cumulative = logprobs.exp().cumsum(dim=-1, dtype=torch.float64)
        for sample in samples:
            index = index_of_row[sample.row]
            token = int(torch.searchsorted(cumulative[index], sample.rng.random() * cumulative[index, -1]))
            sample.tokens.append(token)
            sample.logprobs.append(float(logprobs[index, token]))
        samples = [
            sample
            for sample in samples
            if sample.is_unfinished(end_tokens) and sample.tokens[-1] == guesses[sample.row]
        ]
        for sample in samples:
            sample.row += 1


def _log_distribution(logits: torch.Tensor, temperature: float) -> torch.Tensor:
    """Turn logits of [rows, vocab] into log-probabilities. At a temperature of 0, the likeliest token is certain."""
    if temperature:
        return torch.log_softmax(logits / temperature, dim=-1)
    return torch.full_like(logits, -torch.inf).scatter(-1, logits.argmax(-1, keepdim=True), 0.0)
