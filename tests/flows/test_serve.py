"""A cron schedule on a real server, and its UI in a real browser."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from swe_flywheel import Flywheel
from tests.helpers import HOSTILE, flywheel, is_gone, patch_of, sandboxed_by, until
from tests.listeners import listeners, needs_root, openings
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, commit, one_fix, tree, write
from tests.servers import PASSWORD, free_port, prefect_client, running, sign_in

pytestmark = pytest.mark.slow
SETTINGS = """
    sources = [{{location = "twice", split = "train"}}]
    sandbox.backend = "native"
    mining = {{kinds = ["commit"], overlay_share = 0}}
    audit = {{near_misses = 1, inputs = 80}}
    model = {{name = "{model}", agent = "single", context_tokens = 512, output_tokens = 8}}
    rollout = {{samples = 1, earlier_checkpoints = 0}}
    training = {{steps = 1, groups = 1, samples = 2, warm_start_examples = 0, calibration_tasks = 0}}
"""
HALF = {"half.py": "def half(x):\n    return x - 2\n"}
TEST_HALF = "from half import half\n\n\ndef test_ten():\n    assert half(10) == 5\n"


@pytest.fixture(scope="module")
def served(tmp_path_factory, small_model):
    root, port = tmp_path_factory.mktemp("served"), free_port()
    one_fix(write(root, {"flywheel.toml": SETTINGS.format(model=small_model)}) / "twice", HALF)
    command = [sys.executable, "-m", "swe_flywheel", "serve", "--cron", "* * * * *", "--port", port, "--json"]
    variables = os.environ | {"OPENAI_API_KEY": PASSWORD}
    try:
        with (
            (root / "log").open("w") as log,
            running(command, cwd=root, env=variables, stdout=subprocess.PIPE, stderr=log) as process,
            prefect_client(f"http://127.0.0.1:{port}/api") as api,
        ):
            about, ours = json.loads(process.stdout.readline()), Flywheel(root / ".flywheel", sandbox="native")
            login = ours.status()["ui_login"]
            api.auth = tuple(login.split(":"))
            server = SimpleNamespace(root=root, login=login, api=api, process=process, flywheel=ours, **about)
            # The schedule starts the first run. The others are started at once, and not at the next minute.
            until(lambda: runs_of(server, "loop"))
            api.post(f"/deployments/{deployment(server, 'loop')['id']}/pause_deployment").raise_for_status()
            until(lambda: ours.tasks_list())
            fix = {"half.py": "def half(x):\n    return x // 2\n", "test_half.py": TEST_HALF}
            server.commit = commit(root / "twice", "Halve every number", fix)
            wait_for_loop_runs(server)
            for _ in ("takes up the commit", "finds nothing new"):
                start_run(server, "loop")
                wait_for_loop_runs(server)
            yield server
    finally:
        flywheel("stop", cwd=root)


def deployment(served, name):
    return next(listed for listed in served.api.post("/deployments/filter").json() if listed["name"] == name)


def runs_of(served, name):
    query = {"deployments": {"name": {"any_": [name]}}, "sort": "EXPECTED_START_TIME_ASC"}
    return [run for run in served.api.post("/flow_runs/filter", json=query).json() if run["state_type"] != "SCHEDULED"]


def start_run(served, name):
    response = served.api.post(f"/deployments/{deployment(served, name)['id']}/create_flow_run", json={})
    assert response.is_success, response.text
    return response.json()["id"]


def submit(page):
    """Press the form's button, and say whether the server took the run. A busy one does not, and a person retries."""
    with page.expect_response(lambda response: response.url.endswith("/create_flow_run")) as answer:
        page.get_by_role("button", name="Submit").click()
    return answer.value.ok


def wait_for_loop_runs(served):
    """Wait until every run of the loop has ended, apart from any that the schedule has planned for later."""

    def all_ended():
        runs = served.api.post("/flow_runs/filter", json={"deployments": {"name": {"any_": ["loop"]}}}).json()
        unfinished = [run for run in runs if run["state_type"] in ("SCHEDULED", "PENDING", "RUNNING")]
        return all(run["auto_scheduled"] and run["state_type"] == "SCHEDULED" for run in unfinished)

    until(all_ended, 900)


def ends(served, name="loop"):
    return {run["state_name"] for run in runs_of(served, name) if run["end_time"]}


def artifacts(served):
    return {artifact["key"]: artifact for artifact in served.api.post("/artifacts/latest/filter").json()}


def test_the_second_run_takes_up_a_new_commit_and_the_rest_do_nothing(served):
    runs = runs_of(served, "loop")
    assert ends(served) == {"Completed", "Skipped"}, [run["state"]["message"] for run in runs]
    assert sum(run["state_name"] == "Completed" for run in runs) == served.flywheel.status()["iterations"] == 2
    assert "no new commit" in runs[-1]["state"]["message"]
    assert [task["commit"] for task in served.flywheel.tasks_list()][1:] == [served.commit]
    assert artifacts(served).keys() >= {
        f"default-{name}"
        for name in (
            "mining-funnel",
            "error-rates",
            "verifier-changes",
            "reward",
            "kl",
            "promotion",
        )
    }
    assert any(run["name"].startswith("admitting ") for run in served.api.post("/task_runs/filter").json())
    assert not any(PASSWORD.encode() in path.read_bytes() for path in (served.root / ".flywheel/prefect").glob("*.*"))


@needs_root
def test_no_listener_of_the_runner_serves_another_user_or_site(served):
    assert (addresses := listeners(served.process)) and openings(addresses) == []


def test_every_deployment_describes_its_typed_parameters(served):
    assert len(served.deployments) == 7 and served.ui == str(served.api.base_url).removesuffix("/api/")
    for listed in served.api.post("/deployments/filter").json():
        fields = listed["parameter_openapi_schema"]["properties"].values()
        assert listed["description"] and all(
            field["description"] and field.keys() & {"type", "anyOf"} for field in fields
        )


def test_a_set_is_hardened_again_from_the_form_and_the_artifacts_show_text(served, page):
    task = served.flywheel.tasks_list()[0]
    patch = patch_of(tree(TWICE), {"twice.py": "def twice(x):\n    return x + x\n"})
    rollout = served.flywheel.grade(task["id"], patch, checkpoint="by hand")["rollout"]
    served.flywheel.label(rollout, "wrong", note=HOSTILE)
    sign_in(page, served.ui, served.login)
    for name in ("audit", "harden"):
        page.goto(f"{served.ui}/v2/deployments/deployment/{deployment(served, name)['id']}/run")
        page.get_by_text("The set of tasks").wait_for()
        if name == "harden":
            page.get_by_role("textbox", name="task").fill(task["id"][:8])
        until(lambda: submit(page), 60)
        assert until(lambda name=name: ends(served, name)) == {"Completed"}
    assert runs_of(served, "harden")[0]["parameters"]["task"] == task["id"][:8]
    assert served.flywheel.tasks_list()[0] != task
    page.goto(f"{served.ui}/v2/artifacts")
    page.get_by_text("default-verifier-changes").first.wait_for()
    page.goto(f"{served.ui}/v2/artifacts/artifact/{artifacts(served)['default-findings']['latest_id']}")
    page.get_by_text(HOSTILE.replace("\x1b", r"\x1b")).first.wait_for()
    assert page.locator("img[src=x], a[href*='example.invalid']").count() == 0


def test_cancelling_ends_the_run_and_all_that_it_started(served):
    idle = set(served.process.children(recursive=True))
    (served.root / "twice/test_twice.py").write_text(f"import time\ntime.sleep(600)\n{TEST_TWICE}{TEST_FIVE}")
    commit(served.root / "twice", "Take a long time", {"twice.py": "def twice(x):\n    return 2 * x\n"})
    run = start_run(served, "mine")
    until(lambda: sandboxed_by(served.process))
    started = set(served.process.children(recursive=True)) - idle
    served.api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
    until(lambda: all(map(is_gone, started)), 90)
    assert until(lambda: ends(served, "mine")) == {"Cancelled"}
    served.process.terminate()
    assert served.process.wait(60) == 0 and deployment(served, "loop")["paused"]
    again = [sys.executable, "-m", "swe_flywheel", "serve", "--cron", "0 0 1 1 *", "--json"]
    with running(again, cwd=served.root, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["ui"] == served.ui and not deployment(served, "loop")["paused"]
