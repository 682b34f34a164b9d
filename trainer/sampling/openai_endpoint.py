"""Sampling from any OpenAI-compatible endpoint. It gives no token ids, so its rollouts cannot be trained on."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from swe_flywheel.infra.clients.chat import Endpoint
from swe_flywheel.infra.clients.http import ModelRequestFailed
from swe_flywheel.infra.settings.sections import EndpointSettings
from swe_flywheel.infra.settings.training import ServedModelSettings
from swe_flywheel.trainer.sampling.protocol import CHARACTERS_PER_TOKEN, Completion, Message, Request, Tool, ToolCall
from swe_flywheel.trainer.sampling.request_pool import RequestPool

# Providers have no common code for either of these refusals, so they are recognised by their wording.
_CONTEXT_IS_FULL = re.compile(r"context.(length|window|size)|maximum context|prompt is too long|too many tokens", re.I)
_FILTERED = re.compile(r"content.?(filter|policy|management|exists.risk)|moderation|data.?inspection|敏感|不安全", re.I)
_THOUGHTS = ("reasoning_content", "reasoning_details")


class EndpointSampler:
    """A `Sampler` that sends messages to a chat API. The model's size and context are taken as unbounded."""

    parameters = context_tokens = sys.maxsize

    def __init__(self, address: str, settings: ServedModelSettings) -> None:
        """Connect to `address`, which is `URL` or `URL#MODEL`."""
        url, _, name = address.partition("#")
        connection = EndpointSettings(
            url=url, name=name or settings.name, **settings.model_dump(include={"key_variable", "body", "omit"})
        )
        self._endpoint = Endpoint(connection, "endpoint", settings.requests_per_minute, settings.retries)
        self._pool = RequestPool(settings.concurrency)
        self.concurrency = settings.concurrency

    def load(self, adapter: Path | None) -> None:
        """Do nothing, since an endpoint's weights cannot be changed."""

    def encode_prompt(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """Return no tokens, since an endpoint takes the messages themselves."""
        return []

    def encode_reply(self, text: str) -> list[int]:
        """Return no tokens, since the endpoint's tokenizer is unknown."""
        return []

    def encode_answers(self, reply: Sequence[int], answers: Sequence[Message]) -> list[int]:
        """Return no tokens, since the endpoint's tokenizer is unknown."""
        return []

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        """Yield each request's completions in order, making one API call for each seed."""
        return self._pool.sample(requests, lambda request, seed: self._complete(request, seed, temperature))

    def close(self) -> None:
        """Do nothing, since it starts no server."""

    def _complete(self, request: Request, seed: int, temperature: float) -> Completion:
        """Make one API call. A refusal by a content filter, or for a full context, gives an empty completion."""
        options: dict[str, Any] = {"temperature": temperature}
        if request.tools:
            options["tools"] = list(request.tools)
        messages = [_as_sent(message) for message in request.messages]
        try:
            reply = self._endpoint.complete(messages, seed, request.budget, **options)
        except ModelRequestFailed as refusal:
            if refusal.status in (400, 403, 422, 451) and _FILTERED.search(refusal.text):
                return Completion([], [], "", 0.0, usage=(0, 0))  # That is the provider's answer, and not an error.
            if refusal.status in (400, 413) and _CONTEXT_IS_FULL.search(refusal.text):
                return Completion([], [], "", 0.0, usage=(0, 0), refused=True)
            if refusal.status in (400, 413, 422) and request.may_be_malformed:
                return Completion([], [], "", 0.0, usage=(0, 0), rejection=str(refusal))
            raise
        calls = _tool_calls(reply.message.get("tool_calls"))
        read = _token_count(reply.usage, "prompt_tokens", request.messages)
        written = _token_count(reply.usage, "completion_tokens", [reply.text, *calls])
        return Completion(
            [],
            [],
            reply.text,
            reply.seconds,
            usage=(read, written),
            tool_calls=calls[:-1] if reply.is_cut_off else calls,  # A server may refuse to be sent half a call.
            is_cut_off=reply.is_cut_off,
            thoughts={name: reply.message[name] for name in _THOUGHTS if reply.message.get(name) is not None},
        )


def _as_sent(message: Message) -> dict[str, object]:
    """Give a reply that was cut off before it said anything a text, since some servers refuse an empty one."""
    is_empty = message["role"] == "assistant" and not (message["content"] or message.get("tool_calls"))
    return {**message, "content": "..."} if is_empty else dict(message)


def _tool_calls(value: Any) -> list[ToolCall]:
    """Return the objects in a reply's `tool_calls`, ignoring anything else that an endpoint may have put there."""
    calls: list[Any] = [call for call in value if isinstance(call, dict)] if isinstance(value, list) else []
    return calls


def _token_count(usage: Any, name: str, content: object) -> int:
    """Return a count from the endpoint's `usage`, or an estimate from the length of `content` if it gives none."""
    count = usage.get(name) if isinstance(usage, dict) else None
    return count if type(count) is int and count >= 0 else len(str(content)) // CHARACTERS_PER_TOKEN
