"""Ask a chat model for text: the protocol, and a client for OpenAI-compatible endpoints."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from swe_flywheel.infra.clients.http import HttpResponse, ModelRequestFailed, ModelServerClient
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings.sections import EndpointSettings
from swe_flywheel.infra.storage.records import Record, table
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import without_credentials

Messages = list[dict[str, str]]
_MOST_OBJECTS_READ = 200
_FAILED_ENDINGS = ("error", "insufficient_system_resource")
_CUT_OFF_ENDINGS = ("length", "model_length")
_REFUSED_FIELDS: dict[str, tuple[str, str | None]] = {
    "seed": ("seed", None),
    "max_completion_tokens": ("max_tokens", "max_completion_tokens"),
}
"""If a refusal has one of these words: the field to take out of the request, and the name to give it instead.

The first try has `max_tokens`, since a server that does not know the newer name may ignore it and write without end.
"""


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
    is_cut_off: bool

    @property
    def text(self) -> str:
        """What the message says. If it comes in parts, those that are thoughts are left out."""
        content = self.message.get("content")
        parts = content if isinstance(content, list) else [{"text": content}]
        texts = (part.get("text") for part in parts if isinstance(part, dict))
        return "".join(text for text in texts if isinstance(text, str)).encode(errors="replace").decode()


class Endpoint:
    """A `Chat` behind an OpenAI-compatible URL. `section` names its table of the settings in error messages."""

    capable = True

    def __init__(
        self, settings: EndpointSettings, section: str = "assistant", per_minute: float | None = None, retries: int = 4
    ) -> None:
        url = str(settings.url).rstrip("/").removesuffix("/chat/completions")
        self._client = ModelServerClient(url, settings.key_variable, section, per_minute, retries)
        self._model = settings.name or self._only_model(section)
        self._settings = settings
        self._renamed: dict[str, str | None] = {}
        """The fields that this endpoint has refused, each with the name that it takes instead, if any."""
        self.name = f"{self._model} at {without_credentials(url)}"
        if settings.overrides:
            self.name += f" with options {stable_id(settings.overrides)[:8]}"

    def reply(self, messages: Messages, seed: int, budget: int) -> str:
        """Return the text of the model's reply, of at most `budget` tokens."""
        return self.complete(messages, seed, budget).text

    def complete(self, messages: Sequence[Mapping[str, Any]], seed: int, budget: int, **options: Any) -> EndpointReply:
        """Request one chat completion. `options` are added to the body of the request."""
        body = {"model": self._model, "messages": messages, "seed": seed % 2**31, "max_tokens": budget}
        document, seconds = self._post(body | options)
        try:
            choice = document["choices"][0]
            message = dict(choice["message"])
        except (LookupError, TypeError, ValueError):
            raise self._client.failed("its answer is not a chat completion") from None
        return EndpointReply(message, document.get("usage"), seconds, choice.get("finish_reason") in _CUT_OFF_ENDINGS)

    def _post(self, body: Mapping[str, Any]) -> HttpResponse:
        """Send a request. If a field of ours is refused, try without it, and keep to what has worked."""
        renamed = dict(self._renamed)
        while True:
            fields = {renamed.get(name, name): value for name, value in body.items() if name not in self._settings.omit}
            sent = {name: value for name, value in fields.items() if name} | self._settings.body
            try:
                response = self._client.request("chat/completions", sent, _status_of_an_error)
            except ModelRequestFailed as refusal:
                named = dict(change for word, change in _REFUSED_FIELDS.items() if word in refusal.text)
                if refusal.status not in (400, 422) or named.keys() <= renamed.keys():
                    raise
                renamed |= named
            else:
                self._renamed = self._renamed | renamed
                return response

    def _only_model(self, section: str) -> str:
        """Ask the endpoint for the name of its model. Raise unless it has exactly one."""
        try:
            (model,) = self._client.request("models").document["data"]
            return str(model["id"])
        except (LookupError, TypeError, ValueError):
            raise self._client.failed(f"it does not list exactly one model, and {section}.name is not set") from None


def _status_of_an_error(document: Any) -> int:
    """Return the status of the error that a provider sent after it had said 200, or 0 if there is none."""
    match document:
        case {"error": error} if error:
            pass
        case {"choices": [{"error": error}, *_]} if error:
            pass
        case {"choices": [{"finish_reason": error}, *_]} if error in _FAILED_ENDINGS:
            pass
        case _:
            return 0
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else 502
