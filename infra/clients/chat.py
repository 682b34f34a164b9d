"""Ask a chat model for text: the protocol, and a client for OpenAI-compatible endpoints."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from swe_flywheel.infra.clients.http import ModelServerClient
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings.sections import EndpointSettings
from swe_flywheel.infra.storage.records import Record, table
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import without_credentials

Messages = list[dict[str, str]]
_MOST_OBJECTS_READ = 200


class Chat(Protocol):
    """A model that replies to a conversation."""

    @property
    def name(self) -> str:
        """A name that identifies the weights."""

    @property
    def capable(self) -> bool:
        """Whether it can write a whole function. A small model is asked for one line."""

    def reply(self, messages: Messages, seed: int, budget: int) -> str:
        """Return the model's reply, of at most `budget` tokens."""


class ChatReply(Record):
    """A model's stored reply. Its id is a hash of the request."""

    table = table("replies")
    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    """Both are 0 unless the caller counted them."""


def ask(store: Store, chat: Chat, messages: Messages, seed: int, budget: int) -> str:
    """Return the stored reply, or ask the model and store it, so that mining again is free and repeatable."""
    request = chat.name, messages, seed, budget
    return stored_reply(store, request, lambda key: ChatReply(id=key, text=chat.reply(messages, seed, budget))).text


def stored_reply(store: Store, request: Sequence[object], make: Callable[[str], ChatReply]) -> ChatReply:
    """Return the reply that is stored for a request. If there is none, `make` it with the id given, and store it."""
    key = stable_id(*request)
    reply = store.get(ChatReply, key)
    if reply is None:
        reply = make(key)
        store.add(reply)
    return reply


def json_objects(reply: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects that stand anywhere in a text."""
    for match in list(re.finditer(r'\{\s*"', reply))[:_MOST_OBJECTS_READ]:
        try:
            yield json.JSONDecoder().raw_decode(reply, match.start())[0]
        except (ValueError, RecursionError):
            continue


class EndpointReply(NamedTuple):
    """A chat completion's message and usage, as the server's JSON has them, and the time that it took."""

    message: dict[str, Any]
    usage: Any
    seconds: float


class Endpoint:
    """A `Chat` behind an OpenAI-compatible URL. `section` names its table of the settings in error messages."""

    capable = True

    def __init__(
        self, settings: EndpointSettings, section: str = "assistant", per_minute: float | None = None, retries: int = 4
    ) -> None:
        url = str(settings.url).rstrip("/").removesuffix("/chat/completions")
        self._client = ModelServerClient(url, settings.key_variable, section, per_minute, retries)
        self._model = settings.name or self._only_model(section)
        self.name = f"{self._model} at {without_credentials(url)}"

    def reply(self, messages: Messages, seed: int, budget: int) -> str:
        """Return the text of the model's reply, of at most `budget` tokens."""
        text = self.complete(messages, seed, budget).message.get("content")
        return text if isinstance(text, str) else ""

    def complete(self, messages: Sequence[Mapping[str, Any]], seed: int, budget: int, **options: Any) -> EndpointReply:
        """Request one chat completion. `options` are added to the body of the request."""
        body = {"model": self._model, "messages": messages, "seed": seed % 2**31, "max_completion_tokens": budget}
        document, seconds = self._client.request("chat/completions", body | options)
        try:
            return EndpointReply(dict(document["choices"][0]["message"]), document.get("usage"), seconds)
        except (LookupError, TypeError, ValueError):
            raise self._client.failed("its answer is not a chat completion") from None

    def _only_model(self, section: str) -> str:
        """Ask the endpoint for the name of its model. Raise unless it has exactly one."""
        try:
            (model,) = self._client.request("models").document["data"]
            return str(model["id"])
        except (LookupError, TypeError, ValueError):
            raise self._client.failed(f"it does not list exactly one model, and {section}.name is not set") from None
