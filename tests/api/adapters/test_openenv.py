import json

import pytest
import requests
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.api.rewards.test_workspace import FIX
from tests.processes import wait_until

LOGIN = {"Authorization": "Bearer a long secret"}
EPISODES = """
from openenv.core import GenericEnvClient
result = []
with GenericEnvClient(base_url=f"{url}/openenv", headers=login).sync() as env:
    for command in commands:
        steps = [env.reset(task=task, checkpoint="open"), env.step({"command": command}), env.step({"submit": True})]
        result.append([[step.observation, step.reward, step.done] for step in steps] + [env.state()])
"""


def socket_of(service, **options):
    return connect(f"ws{service.url.removeprefix('http')}/openenv/ws", proxy=None, **options)


def ask(socket, message):
    socket.send(message if isinstance(message, str | bytes) else json.dumps(message))
    return json.loads(socket.recv())["data"]


@pytest.mark.slow
def test_its_client_earns_the_reward_of_its_work_and_sees_no_reason(api, service, bench, task, in_peer):
    solved, idle = in_peer("openenv", EPISODES, url=service.url, login=LOGIN, task=task, commands=[FIX, "echo hi"])
    assert solved[0] == [{"statement": bench.case.verifier.statement}, None, False]
    assert (solved[2], idle[2]) == ([{}, 1, True], [{}, 0, True])
    assert idle[1][0]["output"] == "hi\n" and (idle[3]["task"], idle[3]["step_count"]) == (task, 2)
    assert [rollout["author"] for rollout in api.rollouts_list()] == ["open"] * 2


def test_a_bad_message_or_a_failed_grade_is_an_error_and_the_episode_goes_on(service, task, outage):
    submit = {"type": "step", "data": {"submit": True}}
    with socket_of(service, additional_headers=LOGIN) as socket:
        assert "reset first" in ask(socket, submit)["message"]
        ask(socket, {"type": "reset", "data": {"task": task}})
        for bad in ("{", b"\xff", "[" * 10_000, {"type": "jump"}, {"type": "step", "data": {"command": "\0"}}):
            assert ask(socket, bad)["code"] == "VALIDATION_ERROR"
        ask(socket, {"type": "step", "data": {"command": FIX}})
        with outage():
            assert ask(socket, submit)["code"] == "EXECUTION_ERROR"
        assert ask(socket, submit)["reward"] == 1


def test_a_seed_chooses_the_task_and_a_lost_client_frees_its_workspace(service):
    with socket_of(service, additional_headers=LOGIN) as socket:
        first, again = (ask(socket, {"type": "reset", "data": {"seed": 3}}) for _ in range(2))
        assert first == again and first["observation"]["statement"]
    wait_until(lambda: not service._leases._leases)


def test_the_schema_shows_both_actions(service):
    action = requests.get(f"{service.url}/openenv/schema", headers=LOGIN, timeout=60).json()["action"]
    assert [form["required"] for form in action["$defs"].values()] == [["command"], ["submit"]]


def test_a_client_without_the_token_is_refused(service):
    with pytest.raises(InvalidStatus, match="401"):
        socket_of(service)


def test_a_web_page_is_refused(api, monkeypatch):
    monkeypatch.delenv("FLYWHEEL_GRADER_TOKEN", raising=False)
    with api.grader(port=0, as_is=True) as service:
        with pytest.raises(InvalidStatus, match="403"):
            socket_of(service, origin="https://example.com")
        with socket_of(service) as socket:
            assert ask(socket, {"type": "state"})["step_count"] == 0
