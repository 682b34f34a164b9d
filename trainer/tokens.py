"""Token records, and the protocol of whatever samples them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    seeds: list[int]
    budget: int
    """The most tokens that a completion may have. At least one."""


@dataclass(frozen=True)
class Completion:
    """Exactly what was sampled. Training uses these ids and never tokenises the text again."""

    tokens: list[int]
    logprobs: list[float]
    text: str
    seconds: float


class Sampler(Protocol):
    @property
    def parameters(self) -> int: ...

    @property
    def context_tokens(self) -> int: ...

    def load(self, adapter: Path | None) -> None:
        """Sample from this LoRA adapter from now on, or from the base model."""

    def encode_prompt(self, messages: list[dict[str, str]]) -> list[int]: ...

    def encode_reply(self, text: str) -> list[int]:
        """With the token that ends a turn. Only for replies that no model sampled."""

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        """For each request in turn, one completion per seed, from the whole distribution at `temperature`."""
