"""Sampling from any OpenAI-compatible endpoint. It gives no token ids, so its rollouts are not trained on."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from swe_flywheel.infra.clients.chat import Endpoint
from swe_flywheel.infra.clients.http import Refused
from swe_flywheel.infra.settings.schema import EndpointSettings, ServedModelSettings
from swe_flywheel.trainer.sampling.protocol import CHARACTERS_PER_TOKEN, Completion, Message, Request, Tool
from swe_flywheel.trainer.sampling.request_pool import RequestPool

_CONTEXT_IS_FULL = re.compile(r"context.(length|window|size)|maximum context|prompt is too long|too many tokens", re.I)
_FILTERED = re.compile(r"content.?(filter|policy|management|exists.risk)|moderation|data.?inspection|敏感|不安全", re.I)


class EndpointSampler:
    parameters = context_tokens = sys.maxsize

    def __init__(self, address: str, settings: ServedModelSettings) -> None:
        """`address` is `URL`, or `URL#MODEL`."""
        url, _, name = address.partition("#")
        chosen = EndpointSettings(url=url, name=name or settings.name, key_variable=settings.key_variable)
        self._endpoint = Endpoint(chosen, "endpoint", settings.requests_per_minute, settings.retries)
        self.concurrency, self._served = settings.concurrency, RequestPool(settings.concurrency)

    def load(self, adapter: Path | None) -> None:
        """It serves one model."""

    def encode_prompt(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        return []

    def encode_reply(self, text: str) -> list[int]:
        return []

    def encode_answers(self, reply: Sequence[int], answers: Sequence[Message]) -> list[int]:
        return []

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        return self._served.sample(requests, lambda request, seed: self._complete(request, seed, temperature))

    def close(self) -> None:
        """It started nothing."""

    def _complete(self, request: Request, seed: int, temperature: float) -> Completion:
        options = {"temperature": temperature, **({"tools": list(request.tools)} if request.tools else {})}
        try:
            message, usage, seconds = self._endpoint.complete(request.messages, seed, request.budget, **options)
        except Refused as refusal:
            if refusal.status in (400, 403, 422, 451) and _FILTERED.search(refusal.text):
                return Completion([], [], "", 0.0, (0, 0))  # The provider's answer, and no fault of the request's.
            if refusal.status not in (400, 413) or not _CONTEXT_IS_FULL.search(refusal.text):
                raise
            return Completion([], [], "", 0.0, (0, 0), refused=True)
        text, calls = message.get("content"), message.get("tool_calls")
        text = text.encode(errors="replace").decode() if isinstance(text, str) else ""
        calls = [one for one in calls if isinstance(one, dict)] if isinstance(calls, list) else []
        counts = _count(usage, "prompt_tokens", request.messages), _count(usage, "completion_tokens", [text, *calls])
        return Completion([], [], text, seconds, counts, calls)


def _count(usage: Any, name: str, counted: object) -> int:
    """An estimate, where the endpoint does not say."""
    told = usage.get(name) if isinstance(usage, dict) else None
    return told if type(told) is int and told >= 0 else len(str(counted)) // CHARACTERS_PER_TOKEN
