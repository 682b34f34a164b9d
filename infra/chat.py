"""Asking a chat model for text: the protocol, and a client for OpenAI-compatible endpoints."""

import os
from typing import Any, Protocol

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings import EndpointSettings
from swe_flywheel.infra.store import Record, Store, table
from swe_flywheel.infra.text import one_line, without_credentials

Messages = list[dict[str, str]]
_RETRY = Retry(total=4, backoff_factor=1, status_forcelist=(408, 429, 500, 502, 503, 504), allowed_methods=None)
_TIMEOUT_SECONDS = 600


class Chat(Protocol):
    @property
    def name(self) -> str:
        """Identifies the weights."""

    @property
    def capable(self) -> bool:
        """It can write a whole function. A small model is asked for one line."""

    def reply(self, messages: Messages, seed: int, budget: int) -> str: ...


class Reply(Record):
    table = table("replies")
    text: str


def ask(store: Store, chat: Chat, messages: Messages, seed: int, budget: int) -> str:
    """Replies are stored, so that mining again pays nothing and gives the same tasks."""
    key = stable_id(chat.name, messages, seed, budget)
    if not (reply := store.get(Reply, key)):
        store.add(reply := Reply(id=key, text=chat.reply(messages, seed, budget)))
    return reply.text


class Endpoint:
    capable = True

    def __init__(self, settings: EndpointSettings, section: str = "assistant") -> None:
        self._section = section
        self._url = str(settings.url).rstrip("/").removesuffix("/chat/completions")
        self._key = os.environ.get(settings.key_variable, "").strip()
        self._model = settings.name or self._only_model()
        self.name = f"{self._model} at {without_credentials(self._url)}"

    def reply(self, messages: Messages, seed: int, budget: int) -> str:
        body = {"model": self._model, "messages": messages, "seed": seed % 2**31, "max_completion_tokens": budget}
        try:
            text = self._request("chat/completions", body)["choices"][0]["message"]["content"]
        except (LookupError, TypeError):
            raise self._failed("its answer is not a chat completion") from None
        return text if isinstance(text, str) else ""

    def _only_model(self) -> str:
        try:
            (model,) = self._request("models", None)["data"]
            return str(model["id"])
        except (LookupError, TypeError, ValueError):
            raise self._failed(f"it does not list exactly one model, and {self._section}.name is not set") from None

    def _request(self, path: str, body: dict[str, Any] | None) -> Any:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            with requests.Session() as session:
                session.mount(self._url, HTTPAdapter(max_retries=_RETRY))
                method, url = "POST" if body else "GET", f"{self._url}/{path}"
                answer = session.request(method, url, json=body, headers=headers, timeout=_TIMEOUT_SECONDS)
            if not answer.ok:
                raise self._failed(f"status {answer.status_code}: {answer.text}")
            return answer.json()
        except requests.RequestException as error:
            raise self._failed(str(error)) from None

    def _failed(self, cause: str) -> FlywheelError:
        said = without_credentials(f"{self._url} failed ({cause})")
        said = said.replace(self._key, "...") if self._key else said
        return FlywheelError(f"the model at {one_line(said)}; check the [{self._section}] settings")
