"""Rollouts through a chat API that the test serves."""

import json
import time

import pytest

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.checkpoints.registry import resolve_model
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from tests.helpers import open_home
from tests.trainer.scripted import endpoint, transcript_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _api_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")


def roll_out_at(address, home, case, samples=1, **settings):
    home = open_home(home.path, model={"actions": "tools"}, cost={"usd_per_hour": 0}, endpoint=settings)
    policy = Policy(home, resolve_model(home, f"http://{address}/v1#big"))
    return policy.roll_out(on_threads, [GroupRequest(case, "medium", samples, "seed")], "")[0]


def completion(**message):
    return 200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}, {}


def test_it_calls_tools_at_its_own_prices(home, case, fix):
    call = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": fix})}}
    answers, bodies = [completion(content=None, tool_calls=[call]), completion(content="Done.")], []

    def answer(body, headers):
        bodies.append(body)
        return answers.pop(0)

    with endpoint(answer) as address:
        (graded,) = roll_out_at(address, home, case, usd_per_million_input=2, usd_per_million_output=100)
    assert graded.solved and graded.attempt.agent == "shell" and graded.attempt.cost == pytest.approx(0.006)
    assert bodies[1]["model"] == "big" and bodies[1]["tools"][0]["function"]["name"] == "bash"
    assert bodies[1]["messages"][2:] == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Exit status 0", "tool_call_id": "c1"},
    ]


def test_it_is_asked_again_with_the_key_after_the_wait_that_it_names(home, case):
    answers, times, keys = [(429, {}, {"Retry-After": "1"}), completion(content="Done.")], [], set()

    def answer(body, headers):
        times.append(time.monotonic())
        keys.add(headers["Authorization"])
        return answers.pop(0)

    with endpoint(answer) as address:
        roll_out_at(address, home, case)
    assert times[1] - times[0] >= 1 and keys == {"Bearer sk-secret"}


def test_a_full_context_fails_the_rollout_and_requests_keep_to_the_rate_limit(home, case):
    began = time.monotonic()
    with endpoint(lambda *_: (400, {"error": {"code": "context_length_exceeded"}}, {})) as address:
        group = roll_out_at(address, home, case, samples=4, requests_per_minute=120)
    assert time.monotonic() - began >= 1.5
    assert {(graded.grade.verdict, transcript_of(home, graded)["ended"]) for graded in group} == {("fail", "context")}


def test_a_refusal_is_reported_without_the_key(home, case):
    with (
        endpoint(lambda *_: (401, {"error": "sk-secret is wrong"}, {})) as address,
        pytest.raises(FlywheelError, match=r"status 401: .*\.\.\. is wrong"),
    ):
        roll_out_at(address, home, case)


def test_a_reply_that_is_cut_off_does_not_end_the_episode_and_thoughts_are_sent_back(home, case, fix):
    call = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": fix})}}
    half = call | {"function": {"name": "bash", "arguments": '{"comm'}}
    cut_off = completion(content=None, reasoning_content="Let me", tool_calls=[half])
    cut_off[1]["choices"][0]["finish_reason"] = "length"
    answers, bodies = [cut_off, completion(reasoning_content="", tool_calls=[call]), completion(content="Done.")], []

    def answer(body, headers):
        bodies.append(body)
        return answers.pop(0)

    with endpoint(answer) as address:
        (graded,) = roll_out_at(address, home, case)
    first, nudge, second, _ = bodies[2]["messages"][2:]
    assert graded.solved and nudge["role"] == "user" and "cut off" in nudge["content"]
    assert first == {"role": "assistant", "content": "...", "reasoning_content": "Let me"}
    assert (second["reasoning_content"], second["tool_calls"]) == ("", [call])


def test_rollouts_are_sampled_again_when_the_requests_change(home, case):
    bodies = []
    with endpoint(lambda body, _: bodies.append(body) or completion(content="Done.")) as address:
        for settings in ({}, {}, {"body": {"thinking": {"type": "disabled"}}, "omit": ["temperature"]}):
            roll_out_at(address, home, case, **settings)
    assert [("temperature" in body, body.get("thinking")) for body in bodies] == [
        (True, None),
        (False, {"type": "disabled"}),
    ]
