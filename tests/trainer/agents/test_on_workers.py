"""Shells and harnesses on a real Dask cluster, whose two workers are processes with homes of their own."""

import os
import shlex
import signal
import sys
import threading
import uuid
from _thread import interrupt_main
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from distributed import Client

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import FlywheelError, InputError, SandboxError
from tests import servers
from tests.helpers import open_home, until
from tests.processes import running, wait_until
from tests.trainer.agents.test_harness import FENCED, PRELUDE, bash
from tests.trainer.scripted import Scripted, played

pytestmark = pytest.mark.slow
AGENTS = {
    "shell": {"model": {"agent": "shell", "actions": "text"}},
    "harness": {
        "model": {"agent": "command"},
        "harness": {"command": shlex.join(["/harness/bin/python", "-c", PRELUDE + FENCED])},
    },
}


class Cluster(NamedTuple):
    settings: dict
    config: Path
    workers: list[psutil.Process]

    def holders(self, marker):
        """The worker above each process that has the marker."""
        return [worker for process in running(marker) for worker in self.workers if worker in process.parents()]


@pytest.fixture(scope="module")
def worker_homes(tmp_path_factory):
    return [tmp_path_factory.mktemp("worker") for _ in range(2)]


@pytest.fixture
def cluster(home, worker_homes, tmp_path):
    port = servers.free_port()
    address, blobs = f"tcp://127.0.0.1:{port}", f"file://{home.path}/blobs"
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    config = tmp_path / "cluster.toml"
    config.write_text(
        f'cluster = {{address = "{address}", wait_seconds = 5}}\nstore.blobs = "{blobs}"\n'
        'training.include_forgeable = true\nsandbox.backend = "native"\n'
    )
    with ExitStack() as stack:
        stack.enter_context(servers.running([*dask, "scheduler", "--port", port, *local], port, cwd=tmp_path))
        start = [*dask, "worker", address, "--nthreads", 1, "--no-nanny", *local]
        workers = [
            stack.enter_context(servers.running(start, cwd=tmp_path, env=os.environ | {"FLYWHEEL_HOME": str(folder)}))
            for folder in worker_homes
        ]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
        yield Cluster({"cluster": {"address": address}, "store": {"blobs": blobs}}, config, workers)


@pytest.fixture
def marker():
    return f"600.{uuid.uuid4().int % 10**9}"


def in_background(marker):
    """The shell joins the marker, so only `sleep` has it on its command line."""
    return f"setsid sleep {marker[:3]}''{marker[3:]} >/dev/null 2>&1 &"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_workspaces_are_spread_over_the_workers_and_end_with_them(home, cluster, case, fix, marker, stop):
    flywheel = Flywheel(home.path, config=cluster.config)
    kept, lost = (flywheel.workspace(case.task.id, as_is=True) for _ in range(2))
    lost.run(in_background(marker))
    wait_until(lambda: running(marker))
    (holder,) = cluster.holders(marker)
    kept.write("/tmp/note", b"caf\xe9")
    kept.run(f"cd /tmp; {in_background(marker)}")
    wait_until(lambda: set(cluster.holders(marker)) == set(cluster.workers))
    holder.send_signal(stop)
    with pytest.raises(SandboxError, match="lost"):
        lost.run("sleep 100", timeout=200)
    with pytest.raises(SandboxError, match="lost"):
        lost.submit()
    lost.close()
    wait_until(lambda: len(running(marker)) == 1)
    assert kept.run("ls note")["status"] == 0 and kept.read("/tmp/note") == "caf\udce9"
    with pytest.raises(InputError, match="cannot read"):
        kept.read("missing")
    kept.run(f"cd /work; {fix}")
    assert kept.submit()["reward"] == 1
    wait_until(lambda: not running(marker))


def test_a_cluster_that_has_lost_every_worker_says_so(home, cluster, case):
    for worker in cluster.workers:
        worker.kill()
        worker.wait()
    with pytest.raises(FlywheelError, match="no worker after 5 s"):
        Flywheel(home.path, config=cluster.config).workspace(case.task.id, as_is=True)


def test_a_killed_coordinator_leaves_no_process_even_in_the_middle_of_a_command(home, cluster, case, marker):
    script = "import sys, swe_flywheel; flywheel = swe_flywheel.Flywheel(sys.argv[1], config=sys.argv[2])\n"
    script += "flywheel.workspace(sys.argv[3], as_is=True).run(sys.argv[4], timeout=600)"
    arguments = home.path, cluster.config, case.task.id, f"{in_background(marker)} sleep 600"
    with servers.running([sys.executable, "-c", script, *arguments]) as coordinator:
        until(lambda: cluster.holders(marker), 300)
        coordinator.kill()
        wait_until(lambda: not running(marker))


def test_a_call_after_an_interrupted_one_gets_its_own_answer(home, cluster, case, marker, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with Flywheel(home.path, config=cluster.config).workspace(case.task.id, as_is=True) as workspace:
        interrupt = threading.Thread(target=lambda: until(lambda: running(marker), 60) and interrupt_main())
        interrupt.start()
        with pytest.raises(KeyboardInterrupt):
            workspace.run(f"{in_background(marker)} sleep 5; echo first")
        assert workspace.run("echo second")["output"] == "second\n"


@pytest.mark.parametrize("how", ["cut", "retired"])
def test_a_worker_that_is_cut_off_or_retired_loses_its_workspace_for_good(home, cluster, case, marker, how):
    def cut_connections(dask_scheduler):
        for connections in dask_scheduler.rpc.occupied.values():
            for connection in list(connections):
                connection.abort()

    workspace = Flywheel(home.path, config=cluster.config).workspace(case.task.id, as_is=True)
    with ThreadPoolExecutor(1) as pool, Client(cluster.settings["cluster"]["address"], set_as_default=False) as client:
        command = pool.submit(workspace.run, f"{in_background(marker)} sleep 600", timeout=600)
        (holder,) = until(lambda: cluster.holders(marker), 60)
        if how == "cut":
            client.run_on_scheduler(cut_connections)
        else:
            client.retire_workers([worker for worker, pid in client.run(os.getpid).items() if pid == holder.pid])
        assert isinstance(command.exception(), SandboxError)
    with pytest.raises(SandboxError, match="lost"):
        workspace.run("true")
    wait_until(lambda: not running(marker))


def losing_a_worker(sampler, cluster, marker, monkeypatch):
    """Kill the worker of the episode that starts the marked process, when that next waits for a reply."""
    sample = sampler.sample

    def kill_and_sample(requests, temperature):
        if all(map(psutil.Process.is_running, cluster.workers)) and len(requests[0].messages) > 2:
            wait_until(lambda: cluster.holders(marker))
            (holder,) = cluster.holders(marker)
            holder.kill()
            holder.wait()
        return sample(requests, temperature)

    monkeypatch.setattr(sampler, "sample", kill_and_sample)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_killed_worker_loses_only_its_own_episodes(home, cluster, case, fix, marker, monkeypatch, capsys, agent):
    monkeypatch.setattr("swe_flywheel.trainer.rl.rollouts._TOLERATED_ERROR_SHARE", 0.5)
    sampler = Scripted([bash(in_background(marker)), "Lost."], *[[bash(fix), "Done."]] * 3)
    losing_a_worker(sampler, cluster, marker, monkeypatch)
    group = played(open_home(home.path, **cluster.settings, **AGENTS[agent]), monkeypatch, case, sampler)
    assert [graded.solved for graded in group] == [True, True]
    assert "2 of 4 rollouts could not be graded: the worker tcp://" in capsys.readouterr().err
    wait_until(lambda: not running(marker))


def test_a_step_that_loses_many_episodes_samples_them_again(home, cluster, case, fix, marker, monkeypatch, capsys):
    sampler = Scripted([bash(in_background(marker)), "Idle."], *[[bash(fix), "Done."]] * 3)
    losing_a_worker(sampler, cluster, marker, monkeypatch)
    group = played(open_home(home.path, **cluster.settings, **AGENTS["shell"]), monkeypatch, case, sampler)
    assert len(group) == 4 and "2 episodes were lost, and are sampled again" in capsys.readouterr().err
