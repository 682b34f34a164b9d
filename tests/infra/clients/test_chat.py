"""The client of OpenAI-compatible endpoints, against local servers that behave as providers do."""

import time
from email.utils import formatdate

import pytest

from swe_flywheel.infra.clients.chat import Endpoint
from swe_flywheel.infra.clients.http import ModelRequestFailed, ModelServerClient
from swe_flywheel.infra.settings.sections import EndpointSettings
from tests.trainer.scripted import endpoint

HELLO = 200, {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}], "error": None}, {}


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(ModelServerClient, "_pause", lambda self, seconds: waits.append(seconds))
    return waits


def ask(answer, times=1):
    with endpoint(answer) as address:
        chat = Endpoint(EndpointSettings(url=f"http://{address}/v1", name="model"), retries=2)
        return [chat.reply([{"role": "user", "content": "Hi"}], 7, 99) for _ in range(times)]


def in_turn(*answers):
    waiting = list(answers)
    return lambda body, headers: waiting.pop(0)


def ended_by(reason, **more):
    return {"choices": [{"message": {"content": "Hel"}, "finish_reason": reason, **more}]}


@pytest.mark.parametrize(
    ("status", "document"),
    [
        (200, {"error": {"code": 429, "message": "Slow down"}}),
        (200, {"error": {"code": "overloaded"}}),
        (200, {"error": "overloaded"}),
        (200, ended_by("error")),
        (200, ended_by("insufficient_system_resource")),
        (200, ended_by(None, error={"code": 502})),
        (524, {}),
    ],
)
def test_a_providers_error_is_retried(waits, status, document):
    assert ask(in_turn((status, document, {}), HELLO)) == ["Hello"]


@pytest.mark.parametrize(("code", "retries"), [(503, 2), (402, 0)])
def test_an_error_that_lasts_keeps_its_message(waits, code, retries):
    with pytest.raises(ModelRequestFailed, match=f"status {code}: .*No capacity"):
        ask(lambda *_: (200, {"error": {"code": code, "message": "No capacity"}}, {}))
    assert len(waits) == retries


def test_it_waits_as_long_as_it_is_told(waits):
    for told in ("1.5", formatdate(time.time() + 3600, usegmt=True), "soon", "nan"):
        ask(in_turn((429, {}, {"Retry-After": told}), HELLO))
    assert waits == [1.5, pytest.approx(3600, abs=300), 0, 0]


@pytest.mark.parametrize(
    ("refusals", "kept", "requests"),
    [
        ({}, {"seed": 7, "max_tokens": 99}, 2),
        ({"seed": 'Unknown name "seed"', "max_completion_tokens": "no"}, {"max_tokens": 99}, 3),
        ({"max_tokens": "Use 'max_completion_tokens' instead"}, {"seed": 7, "max_completion_tokens": 99}, 3),
        ({"seed": "no seed", "max_tokens": "Use max_completion_tokens"}, {"max_completion_tokens": 99}, 4),
    ],
)
def test_a_field_that_is_refused_is_not_sent_again(refusals, kept, requests):
    bodies = []

    def answer(body, headers):
        bodies.append(body)
        return next(((400, {"error": text}, {}) for field, text in refusals.items() if field in body), HELLO)

    assert ask(answer, times=2) == ["Hello", "Hello"] and len(bodies) == requests
    assert {name: value for name, value in bodies[-1].items() if name not in ("model", "messages")} == kept


def test_a_refusal_that_only_mentions_a_field_changes_no_later_request():
    bodies = []

    def answer(body, headers):
        bodies.append(body)
        return HELLO if body["messages"] else (400, {"error": "max_tokens or max_completion_tokens is too large"}, {})

    with endpoint(answer) as address:
        chat = Endpoint(EndpointSettings(url=f"http://{address}/v1", name="model"))
        with pytest.raises(ModelRequestFailed, match="too large"):
            chat.reply([], 7, 99)
        chat.reply([{"role": "user", "content": "Hi"}], 7, 99)
    assert bodies[-1]["max_tokens"] == 99


def test_a_reply_in_parts_is_read_without_its_thoughts():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "Hello"}]
    assert ask(in_turn((200, {"choices": [{"message": {"content": parts}}]}, {}))) == ["Hello"]
