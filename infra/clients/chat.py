"""Asking a chat model for text: the protocol, and a client for OpenAI-compatible endpoints."""

from collections.abc import Sequence
from typing import Any, Protocol

from swe_flywheel.infra.clients.http import Client
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings.schema import EndpointSettings
from swe_flywheel.infra.storage.store import Record, Store, table
from swe_flywheel.infra.text import without_credentials

Messages = list[dict[str, str]]


class Chat(Protocol):
    @property
    def name(self) -> str:
        """Identifies the weights."""

    @property
    def capable(self) -> bool:
        """It can write a whole function. A small model is asked for one line."""

    def reply(self, messages: Messages, seed: int, budget: int) -> str: ...


class ChatReply(Record):
    table = table("replies")
    text: str


def ask(store: Store, chat: Chat, messages: Messages, seed: int, budget: int) -> str:
    """Replies are stored, so that mining again pays nothing and gives the same tasks."""
    key = stable_id(chat.name, messages, seed, budget)
    if not (reply := store.get(ChatReply, key)):
        store.add(reply := ChatReply(id=key, text=chat.reply(messages, seed, budget)))
    return reply.text


class Endpoint:
    capable = True

    def __init__(
        self, settings: EndpointSettings, section: str = "assistant", per_minute: float | None = None, retries: int = 4
    ) -> None:
        url = str(settings.url).rstrip("/").removesuffix("/chat/completions")
        self._client = Client(url, settings.key_variable, section, per_minute, retries)
        self._model = settings.name or self._only_model(section)
        self.name = f"{self._model} at {without_credentials(url)}"

    def reply(self, messages: Messages, seed: int, budget: int) -> str:
        text = self.complete(messages, seed, budget)[0].get("content")
        return text if isinstance(text, str) else ""

    def complete(
        self, messages: Sequence[dict[str, Any]], seed: int, budget: int, **options: Any
    ) -> tuple[dict[str, Any], Any, float]:
        """The message, the usage and the seconds."""
        body = {"model": self._model, "messages": messages, "seed": seed % 2**31, "max_completion_tokens": budget}
        document, seconds = self._client.request("chat/completions", body | options)
        try:
            return dict(document["choices"][0]["message"]), document.get("usage"), seconds
        except (LookupError, TypeError, ValueError):
            raise self._client.failed("its answer is not a chat completion") from None

    def _only_model(self, section: str) -> str:
        try:
            (model,) = self._client.request("models").document["data"]
            return str(model["id"])
        except (LookupError, TypeError, ValueError):
            raise self._client.failed(f"it does not list exactly one model, and {section}.name is not set") from None
