"""Whom the HTTP service lets in, and how it refuses bodies."""

import json
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
import requests

from swe_flywheel import InputError
from swe_flywheel.api.service.options import TOKEN_VARIABLE
from tests.listeners import SECOND_USER, listeners, needs_root, openings, visit
from tests.servers import running


@pytest.fixture(autouse=True)
def _no_token_or_proxy(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "*")


@needs_root
def test_no_listener_of_a_grader_serves_another_user_or_site(home, task):
    command = [sys.executable, "-m", "swe_flywheel", "grader", "--as-is", "--port", 0, "--json", "--sandbox", "native"]
    with running([*command, "--home", home.path], stdout=subprocess.PIPE) as process:
        url = json.loads(process.stdout.readline())["url"].replace("127.0.0.1", "localhost")
        curl = ["curl", "--silent", f"{url}/grade", "--json", json.dumps({"task": task, "patch": ""})]
        assert json.loads(subprocess.check_output(curl))["verdict"] == "fail"
        assert "only the user who started" in json.loads(subprocess.check_output(curl, **SECOND_USER))["error"]
        assert (addresses := listeners(process)) and openings(addresses) == []


@needs_root
@pytest.mark.parametrize(
    ("host", "reached_as"), [("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("127.0.0.2", "127.0.0.2")]
)
def test_the_owner_is_told_from_another_user_at_every_kind_of_loopback_address(api, host, reached_as):
    with api.grader(host=host, port=0, as_is=True) as service:
        address = reached_as, int(service.url.rpartition(":")[2])
        statuses = [visit(address, **user)["GET /tasks"][:12] for user in ({}, SECOND_USER)]
    assert statuses == ["HTTP/1.1 200", "HTTP/1.1 403"]


def test_a_system_that_cannot_tell_users_apart_needs_a_token(api, monkeypatch):
    monkeypatch.setattr(socket, "AF_NETLINK", socket.AF_UNSPEC)
    with pytest.raises(InputError, match=f"which user is connecting; set {TOKEN_VARIABLE}"):
        api.grader(port=0, as_is=True).stop()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("status", "headers"), [(413, {}), (403, {"Origin": "http://example.invalid"})])
def test_a_client_that_sends_its_whole_body_before_it_reads_gets_the_refusal(api, chunked, status, headers):
    parts = [bytes(1 << 20)] * 40
    with api.grader(port=0, max_body_mb=1, as_is=True) as service, pytest.raises(urllib.error.HTTPError) as refused:
        request = urllib.request.Request(f"{service.url}/grade", parts if chunked else b"".join(parts), headers)
        urllib.request.urlopen(request, timeout=120)
    assert refused.value.code == status and json.load(refused.value)["error"]


def test_json_of_any_great_depth_is_refused_and_brackets_in_text_are_not_counted(api, task):
    with api.grader(port=0, as_is=True) as service:
        for depth in (101, 300, 900, 100_000):
            for nested in ("[" * depth + "]" * depth, '{"a":' * depth + "1" + "}" * depth):
                body = f'{{"task": "{task}", "patch": "\\\\", "trajectory": [{nested}]}}'
                answer = requests.post(f"{service.url}/grade", body, headers={"Content-Type": "application/json"})
                assert answer.status_code == 400 and "nested more than 100 levels" in answer.json()["error"]
        assert requests.post(f"{service.url}/grade", json={"task": task, "patch": '"[' * 1000}).ok
