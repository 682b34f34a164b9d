"""Token records, and the protocol of whatever samples them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from swe_flywheel.trainer.sampling.metrics import ThroughputMeter

Message = dict[str, Any]
Tool = dict[str, Any]


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    seeds: list[int]
    budget: int
    """The most tokens that a completion may have. At least one."""
    messages: Sequence[Message] = ()
    """What the prompt says, for a sampler that takes no token ids."""
    tools: Sequence[Tool] = ()


@dataclass(frozen=True)
class Completion:
    """Exactly what was sampled. Training uses these ids and never tokenises the text again."""

    tokens: list[int]
    logprobs: list[float]
    text: str
    seconds: float
    usage: tuple[int, int] | None = None
    """Tokens read and written, from a sampler that gives no ids."""
    tool_calls: Sequence[dict[str, Any]] = ()
    """From a sampler that keeps them apart from the text."""
    refused: bool = False
    """The server found the context full."""


class Sampler(Protocol):
    @property
    def parameters(self) -> int: ...

    @property
    def context_tokens(self) -> int: ...

    @property
    def concurrency(self) -> int:
        """How many completions it takes at once from several threads. At 1, it batches what one call asks for."""

    def load(self, adapter: Path | None) -> None:
        """Sample from this LoRA adapter or these full weights from now on, or from the base model."""

    def encode_prompt(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]: ...

    def encode_reply(self, text: str) -> list[int]:
        """With the token that ends a turn. Only for replies that no model sampled."""

    def encode_answers(self, reply: Sequence[int], answers: Sequence[Message]) -> list[int]:
        """All that lies between a reply and the next."""

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        """For each request in turn, one completion per seed, from the whole distribution. 0 is greedy."""

    def close(self) -> None:
        """End what it started. Sampling starts it again."""


@runtime_checkable
class OwnSampler(Protocol):
    """What a sampler also offers when the weights are in our hands."""

    meter: ThroughputMeter

    def use_draft(self, draft: Path | None) -> None:
        """Speculate with this draft, if the settings ask for one. Call it after `load`."""


CHARACTERS_PER_TOKEN = 3
