"""The `Sampler` protocol, and the requests, completions and chat messages that pass through it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, Protocol, runtime_checkable

from typing_extensions import TypedDict

from swe_flywheel.trainer.sampling.metrics import ThroughputMeter

THOUGHT_BEGINS = "<think>"
THOUGHT_ENDS = "</think>"
CHARACTERS_PER_TOKEN = 3
"""For estimating a text's length where there is no tokenizer."""


class ToolCall(TypedDict, total=False):
    """A tool call as an endpoint returned it. It is sent back unchanged, and any key may be missing."""

    id: str
    type: str
    function: object
    """It should hold a `name` and `arguments`, but nothing has checked that."""


class Message(TypedDict):
    """A chat message, in the form of OpenAI's API."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    """In a tool's message, the call that it answers."""
    reasoning_content: NotRequired[object]
    reasoning_details: NotRequired[object]
    """An endpoint's thoughts, as it returned them. Some refuse a conversation that lacks them."""


class ToolFunction(TypedDict):
    """The description of a function that a model may call."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


class Tool(TypedDict):
    """A tool that is offered to a model, in the form of OpenAI's API."""

    type: Literal["function"]
    function: ToolFunction


def text_messages(messages: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Convert mappings that have a `role` and a `content` to `Message`s."""
    return [Message(role=message["role"], content=message["content"]) for message in messages]


@dataclass(frozen=True)
class Request:
    """A prompt to be completed once for each seed."""

    prompt: list[int]
    seeds: list[int]
    budget: int
    """The most tokens that a completion may have. At least one."""
    messages: Sequence[Message] = ()
    """The same prompt as text, for a sampler that takes no token ids."""
    tools: Sequence[Tool] = ()
    may_be_malformed: bool = False
    """A harness wrote the messages, so a server that refuses them may well take others."""


@dataclass(frozen=True)
class Completion:
    """Exactly what was sampled. Training uses these token ids, and never tokenises the text again."""

    tokens: list[int]
    logprobs: list[float]
    text: str
    seconds: float
    usage: tuple[int, int] | None = None
    """The numbers of tokens read and written, from a sampler that gives no ids."""
    tool_calls: Sequence[ToolCall] = ()
    """From a sampler that returns them apart from the text."""
    refused: bool = False
    """The server refused the request because the context was full."""
    rejection: str = ""
    """Why the server refused a request that `may_be_malformed`."""
    is_cut_off: bool = False
    """It was stopped at a limit on tokens."""
    thoughts: Mapping[str, object] = field(default_factory=dict)
    """The fields of a `Message` that hold an endpoint's thoughts."""


class Sampler(Protocol):
    """Samples completions from one model."""

    @property
    def parameters(self) -> int:
        """The number of the model's parameters."""

    @property
    def context_tokens(self) -> int:
        """The most tokens that a prompt and its completion may have together."""

    @property
    def concurrency(self) -> int:
        """How many completions several threads may ask for at once. At 1, it batches the requests of one call."""

    def load(self, adapter: Path | None) -> None:
        """Sample from this LoRA adapter or these full weights from now on, or from the base model if None."""

    def encode_prompt(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """Encode a conversation, up to the point where the model's reply begins."""

    def encode_reply(self, text: str) -> list[int]:
        """Encode a reply that no model sampled, with the token that ends a turn."""

    def encode_answers(self, reply: Sequence[int], answers: Sequence[Message]) -> list[int]:
        """Encode all that lies between `reply` and the model's next reply: the answers, and the template's markup."""

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        """Yield each request's completions, in order, one for each seed.

        Tokens are drawn from the whole distribution, with no top-p or top-k. A temperature of 0 is greedy.
        """

    def close(self) -> None:
        """Stop any server that it started. Sampling again restarts it."""


@runtime_checkable
class SpeculatingSampler(Protocol):
    """The further abilities of a sampler whose weights we control, which an endpoint lacks."""

    meter: ThroughputMeter

    def use_draft(self, draft: Path | None) -> None:
        """Speculate with this draft model, if the settings ask for one. Call it after `load`."""


@runtime_checkable
class SleepingSampler(Protocol):
    """A sampler that can give up its GPU for a while."""

    def sleep(self) -> None:
        """Leave a shared GPU to the job until the next sample."""
