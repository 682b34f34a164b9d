"""The HTTP service: a real server on loopback, and the real sandbox."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from swe_flywheel import FlywheelError, InputError
from swe_flywheel.api.service import schemas
from swe_flywheel.api.service.options import TOKEN_VARIABLE
from swe_flywheel.verifiers.grading.grader import Grader
from tests.api.rewards.test_workspace import FIX
from tests.processes import running, wait_until


@pytest.fixture(autouse=True)
def _no_token_or_proxy(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def ask(url, body=None, method=None, **options):
    method = method or ("GET" if body is None and "data" not in options else "POST")
    return requests.request(method, url, json=body, timeout=120, **options)


def answer(url, body, shape, status=200, **options):
    """Answers are not validated by the server, so this keeps the OpenAPI document true."""
    response = ask(url, body, **options)
    assert response.status_code == status, response.text
    unasked = set() if body and body.get("examine") else {"examination"}
    assert response.json().keys() == shape.model_fields.keys() - unasked and shape.model_validate(response.json())
    return response.json()


def refusal(response):
    return response.status_code, response.json()["error"]


def until_queued(url, count):
    for _ in range(6000):
        if ask(f"{url}/health").json()["queued"] == count:
            return
        time.sleep(0.01)
    pytest.fail(f"the queue never held {count}")


def test_many_clients_each_get_their_verdict_and_every_submission_is_kept(api, task, gold):
    patches = [gold, "", "\udcff@@", gold] * 16
    with api.grader(port=0, as_is=True) as service, ThreadPoolExecutor(64) as pool:
        bodies = ({"task": task, "patch": patch, "checkpoint": "c"} for patch in patches)
        results = list(pool.map(lambda body: answer(f"{service.url}/grade", body, schemas.Graded), bodies))
        rows = [{"instance_id": task, "model_patch": None}, {"task": task, "completion": f"```diff\n{gold}```"}]
        batch = answer(f"{service.url}/grade/batch", {"submissions": rows, "checkpoint": "c"}, schemas.GradedBatch)
        listed = ask(f"{service.url}/tasks", params={"split": api.tasks_show(task)["split"]}).json()
    results += batch["results"]
    assert [result["reward"] for result in results] == [1, 0, 0, 1] * 16 + [0, 1]
    kept = {rollout["id"]: (rollout["author"], rollout["verdict"]) for rollout in api.rollouts_list()}
    assert len(kept) == 66 and kept == {result["rollout"]: ("c", result["verdict"]) for result in results}
    assert (task, api.tasks_show(task)["statement"]) in [(row["instance_id"], row["statement"]) for row in listed]


def test_overload_gets_429_and_what_was_taken_is_answered(api, task, monkeypatch):
    opened, grade = threading.Event(), Grader.grade
    monkeypatch.setattr(Grader, "grade", lambda *arguments: opened.wait(120) and grade(*arguments))
    row = {"task": task, "patch": "@@"}
    with api.grader(port=0, queue=3, as_is=True) as service, ThreadPoolExecutor() as pool:
        try:
            taken = pool.submit(ask, f"{service.url}/grade/batch", {"submissions": [row] * 3})
            until_queued(service.url, 3)
            refused = ask(f"{service.url}/grade", row)
        finally:
            opened.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert len(taken.result().json()["results"]) == 3 and ask(f"{service.url}/grade", row).ok
        status, cause = refusal(ask(f"{service.url}/grade/batch", {"submissions": [row] * 4}))
        assert status == 413 and "--queue" in cause
    assert api.status()["rollouts"] == {"prediction": 4}


def test_wrong_requests_are_refused_with_their_cause(api, task):
    row, as_json = {"task": task, "patch": ""}, {"Content-Type": "application/json"}
    cases = [
        (400, "unknown task 'nothing'", "/grade", {"body": row | {"task": "nothing"}}),
        (400, "row 2: unknown task", "/grade/batch", {"body": {"submissions": [row, row | {"task": "x"}]}}),
        (400, "not in the set 'other'", "/grade", {"body": row | {"set": "other"}}),
        (400, "not valid JSON", "/grade", {"data": "{", "headers": as_json}),
        (400, "nested more than 100 levels", "/grade", {"data": "[" * 100_000, "headers": as_json}),
        (400, "unknown split", "/tasks?split=dev", {}),
        (422, "give exactly one of", "/grade", {"body": {"task": task}}),
        (422, "pach: Extra inputs", "/grade", {"body": row | {"pach": "\ud800"}}),
        (422, "set: ", "/grade", {"body": row | {"set": "\ud800"}}),
        (422, "timeout: ", "/workspaces/x/run", {"body": {"command": "true", "timeout": 0}}),
        (404, "no such workspace", "/workspaces/x/diff", {}),
        (404, "see /docs", "/nowhere", {}),
        (415, "Content-Type: application/json", "/grade", {"data": json.dumps(row)}),
        (413, "limit of 1 MB", "/grade", {"body": row | {"patch": "x" * (4 << 20)}}),
        (403, "must name loopback", "/tasks", {"headers": {"Host": "localhost.example.invalid"}}),
        (403, "other sites", "/grade", {"body": row, "headers": {"Origin": "http://example.invalid"}}),
        (403, "other sites", "/tasks", {"headers": {"Sec-Fetch-Site": "cross-site"}}),
    ]
    with api.grader(port=0, max_body_mb=1, as_is=True) as service:
        for status, cause, path, options in cases:
            refused = refusal(ask(service.url + path, **options))
            assert refused[0] == status and cause in refused[1], refused
    assert api.rollouts_list() == []


@pytest.mark.parametrize("chunked", [False, True])
def test_too_large_a_body_is_refused_before_its_end(api, chunked):
    with api.grader(port=0, max_body_mb=1, as_is=True) as service:
        client = http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=30)
        client.putrequest("POST", "/grade")
        client.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", str(1 << 40))))
        client.endheaders(b"%x\r\n%b\r\n" % (2 << 20, bytes(2 << 20)) if chunked else None)
        assert client.getresponse().status == 413
        client.close()


def test_a_token_is_needed_beyond_loopback_and_then_checked(api, task, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=TOKEN_VARIABLE):
        patch.setattr(socket, "create_server", lambda *arguments, **options: pytest.fail("it tried to listen"))
        api.grader(host="0.0.0.0", port=0, as_is=True)
    monkeypatch.setenv(TOKEN_VARIABLE, "correct-horse")
    with api.grader(port=0, as_is=True) as service:
        url, row = f"{service.url}/grade", {"task": task, "patch": "@@"}
        for header in (None, "Bearer", "Bearer correct", "Bearer é", "Basic correct-horse"):
            assert ask(url, row, headers={"Authorization": header}).status_code == 401
        assert ask(url, row, headers={"Authorization": "Bearer correct-horse", "Host": "grader.example.invalid"}).ok
        document = ask(f"{service.url}/openapi.json")
        assert "correct-horse" not in document.text and document.json()["paths"]["/grade"]["post"]["security"]


def test_an_agent_works_over_http(api, task):
    with api.grader(port=0, workspaces=1, as_is=True) as service:
        opening = f"{service.url}/workspaces", {"task": task, "checkpoint": "agent"}
        url = f"{service.url}/workspaces/{answer(*opening, schemas.Opened, 201)['id']}"
        assert ask(*opening).status_code == 429
        assert answer(f"{url}/run", {"command": f"{FIX}; echo done"}, schemas.Ran)["output"] == "done\n"
        assert ask(f"{url}/write", {"path": "/tmp/new/notes", "content": "caf\udce9"}).status_code == 204
        assert answer(f"{url}/read", {"path": "../tmp/new/notes"}, schemas.Content) == {"content": "caf\udce9"}
        assert refusal(ask(f"{url}/read", {"path": "missing"})) == (
            400,
            "cannot read missing: No such file or directory",
        )
        assert "min(value, high)" in answer(f"{url}/diff", None, schemas.Diff)["patch"]
        result = answer(f"{url}/submit", None, schemas.Graded, method="POST")
        assert (result["reward"], result["model_name_or_path"]) == (1, "agent")
        assert ask(f"{url}/submit", {}).json() == result and ask(f"{url}/run", {"command": "true"}).status_code == 409
        second = f"{service.url}/workspaces/{answer(*opening, schemas.Opened, 201)['id']}"
        assert [ask(address, method="DELETE").status_code for address in (url, second, second)] == [404, 204, 404]


@pytest.mark.parametrize("idle_seconds", [3, 600])
def test_a_workspaces_processes_end_when_it_has_been_idle_or_the_service_stops(api, task, idle_seconds):
    marker = uuid.uuid4().hex
    with api.grader(port=0, idle_seconds=idle_seconds, as_is=True) as service:
        name = ask(f"{service.url}/workspaces", {"task": task}).json()["id"]
        ask(f"{service.url}/workspaces/{name}/run", {"command": f"(exec -a {marker} sleep 600) &"})
        wait_until(lambda: running(marker))
        if idle_seconds < 600:
            wait_until(lambda: not running(marker))
    assert not running(marker)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_prints_its_url_and_answers_what_it_took_before_it_ends(home, task, number):
    command = [sys.executable, "-m", "swe_flywheel", "grader", "--as-is", "--port", "0", "--json", "--home", home.path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"FLYWHEEL_SANDBOX": "native"}, **pipes) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            name = ask(f"{url}/workspaces", {"task": task}).json()["id"]
            with ThreadPoolExecutor() as pool:
                running = pool.submit(ask, f"{url}/workspaces/{name}/run", {"command": "sleep 2; echo done"})
                until_queued(url, 1)
                process.send_signal(number)
                assert running.result().json()["output"] == "done\n"
            printed, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, printed) == (0, "") and "Traceback" not in stderr
    assert url.startswith("http://127.0.0.1:") and not (home.path / "prefect").exists()


def test_a_port_that_is_in_use_is_reported(api):
    with api.grader(port=0, as_is=True) as service, pytest.raises(FlywheelError, match="already in use"):
        api.grader(port=int(service.url.rpartition(":")[2]))
