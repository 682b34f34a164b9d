"""A run's servers let only their owner in."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import httpx
import psutil
import pytest

from swe_flywheel import Flywheel
from swe_flywheel.infra.prefect_server import PrefectServer
from tests.helpers import flywheel, until
from tests.listeners import SECOND_USER, listeners, needs_root, openings, visit
from tests.repositories import one_fix, write
from tests.servers import running, sign_in

pytestmark = pytest.mark.slow
SETTINGS = """
    sources = [{{location = "twice", split = "train"}}]
    sandbox.backend = "native"
    mining = {{kinds = ["commit"], overlay_share = 0}}
    audit = {{near_misses = 1, inputs = 80}}
    model = {{name = "{model}", agent = "single", context_tokens = 512, output_tokens = 8}}
    rollout = {{samples = 1, earlier_checkpoints = 0}}
    training = {{steps = 1000, groups = 1, samples = 2, warm_start_examples = 0, calibration_tasks = 0}}
    launcher = {{processes = 2, retries = 0}}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, small_model):
    """A `flywheel run` that has begun to train on two ranks."""
    root = write(tmp_path_factory.mktemp("access"), {"flywheel.toml": SETTINGS.format(model=small_model)})
    one_fix(root / "twice")
    ours, log, command = Flywheel(root / ".flywheel"), root / "log", [sys.executable, "-m", "swe_flywheel", "run"]
    try:
        with log.open("w") as log_file, running(command, cwd=root, stderr=log_file) as process:
            seen, opened = set(), []
            while "Step 1/" not in log.read_text():
                assert process.poll() is None, log.read_text()
                # A build's and a sandbox's sockets come and go. Ports are visited once all are up.
                paths = {address for address in listeners(process) if isinstance(address, str)} - seen
                opened += openings(paths) if os.geteuid() == 0 else []
                seen |= paths
                time.sleep(0.5)
            # The Prefect server is in a session of its own, and would outlive the command.
            server = psutil.Process(json.loads((root / ".flywheel/prefect/server.json").read_text())["pid"])
            ui, login = map(ours.status().get, ("prefect_ui", "ui_login"))
            yield SimpleNamespace(root=root, processes=[process, server], opened=opened, log=log, ui=ui, login=login)
    finally:
        PrefectServer(root / ".flywheel").stop()


@needs_root
def test_no_listener_of_a_run_serves_another_user_or_site(run):
    addresses, prefect = listeners(*run.processes), ("127.0.0.1", httpx.URL(run.ui).port)
    assert prefect in addresses and run.opened + openings(addresses) == []
    assert until(lambda: visit(prefect, **SECOND_USER)["POST /api/artifacts/filter"]).startswith("HTTP/1.1 401")
    steps = run.log.read_text().count("Step ")
    until(lambda: run.log.read_text().count("Step ") > steps + 1 or run.processes[0].poll() is not None)
    assert run.processes[0].poll() is None, "the visits ended the job"
    run.processes[0].kill()  # The other tests need only the server.


def test_the_login_is_on_no_command_line_and_in_no_log_or_shared_file(run):
    password = run.login.partition(":")[2]
    tree = [run.processes[1], *run.processes[1].children(recursive=True)]
    assert len(password) >= 32 and not any(password in " ".join(process.cmdline()) for process in tree)
    files = [run.log, *filter(os.path.isfile, (run.root / ".flywheel").glob("prefect/*"))]
    holders = [path for path in files if password.encode() in path.read_bytes()]
    assert holders and not any(path.stat().st_mode & 0o077 for path in [*holders, run.root / ".flywheel/prefect"])


def test_the_owner_signs_in_to_the_ui_with_the_login_that_status_shows(run, page):
    sign_in(page, run.ui, run.login)
    page.goto(f"{run.ui}/v2/artifacts")
    page.get_by_text("default-mining-funnel").first.wait_for()
    assert "`flywheel status` shows the UI's login" in run.log.read_text()


def test_prefects_own_commands_take_the_login_and_only_another_home_must_be_given_it(run, tmp_path):
    variables = os.environ | {"PREFECT_API_URL": f"{run.ui}/api", "PREFECT_HOME": str(tmp_path)}
    assert "set PREFECT_API_AUTH_STRING" in flywheel("serve", cwd=tmp_path, env=variables, status=1)[0]["error"]
    serve = [sys.executable, "-m", "swe_flywheel", "serve", "--json"]
    with running(serve, cwd=run.root, env=variables, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["ui"] == run.ui
    variables["PREFECT_API_AUTH_STRING"] = (run.root / ".flywheel/prefect/login").read_text().strip()
    listed = subprocess.check_output([sys.executable, "-m", "prefect", "deployment", "ls"], env=variables, text=True)
    assert "harden" in listed
