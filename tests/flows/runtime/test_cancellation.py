"""A command that is killed, cancelled or interrupted."""

import signal
import sys

import httpx
import pytest

from tests.helpers import is_gone, sandboxed_by, until
from tests.repositories import arithmetic, write
from tests.servers import prefect_client, running

COMMAND = [sys.executable, "-m", "swe_flywheel"]


def state_of(api, name):
    runs = httpx.post(f"{api}/flow_runs/filter", json={"flow_runs": {"name": {"any_": [name]}}}, timeout=60).json()
    return [(run["id"], run["state_type"]) for run in runs]


@pytest.mark.slow
def test_a_kill_a_cancel_and_ctrl_c_leave_no_process_and_no_run_that_seems_alive(on_server, tmp_path):
    source = arithmetic(tmp_path / "sums", 2)
    write(source, {"conftest.py": "import time\ntime.sleep(600)\n"})

    def cancel(_):
        ((run, _),) = state_of(on_server, "mine cancelled")
        with prefect_client(on_server) as api:
            api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()

    endings = {
        "killed": lambda process: process.kill(),
        "cancelled": cancel,
        "interrupted": lambda process: process.send_signal(signal.SIGINT),
    }
    for name, end in endings.items():
        with running([*COMMAND, "mine", source, "--set", name, "--home", tmp_path / "home"]) as process:
            until(lambda: sandboxed_by(process))
            started = process.children(recursive=True)
            end(process)
            assert process.wait(60) == (-9 if name == "killed" else 130)
            until(lambda started=started: all(map(is_gone, started)), 30)
    states = [state for name in endings for _, state in state_of(on_server, f"mine {name}")]
    assert states == ["CRASHED", "CANCELLED", "CANCELLED"]
