"""The job as a process of its own: on two ranks, through a command, in Docker, on a work pool, and killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from swe_flywheel.flows.runtime.work_pools import on_work_pool
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.jobs.launcher import launch_job
from swe_flywheel.infra.processes import kill_process_tree
from swe_flywheel.infra.sandbox.docker.engine import engine
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.settings.training import LauncherSettings
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.rl.launch import JOB_MODULE
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from tests.helpers import needs, until
from tests.trainer.tiny import batch_from, last_weights, train, write_job

pytestmark = pytest.mark.slow


@pytest.fixture
def batches(spec):
    """The second leaves a rank with nothing to do."""
    sampler = TransformersSampler(spec.model)
    first, second, third = (batch_from(sampler, seed) for seed in (0, 100, 200))
    del second["groups"][0]["samples"][1:]
    return [first, second, third]


def processes_of(folder):
    return [
        process for process in psutil.process_iter(["cmdline"]) if str(folder.path) in (process.info["cmdline"] or ())
    ]


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_two_ranks_give_the_update_of_one_and_either_resumes_the_other(spec, batches, tmp_path, weights):
    options = {"weights": weights, "pack_tokens": 40, "gradient_checkpointing": True}
    alone, mixed = JobFolder(tmp_path / "one"), JobFolder(tmp_path / "two")
    expected = train(alone, spec, [*batches, batches[0]], **options)
    train(mixed, spec, batches[:1], **options)
    write_job(mixed.path, spec, batches, **options)
    with launch_job(JOB_MODULE, mixed.path, LauncherSettings(processes=2, retries=0)) as wait_until:
        wait_until(lambda: len(processes_of(mixed)) == 3)
        wait_until(lambda: mixed.finished_steps() == 3)
    actual = train(mixed, spec, [*batches, batches[0]], **options)
    assert actual.keys() == expected.keys() and all(torch.allclose(actual[n], expected[n], atol=1e-4) for n in actual)
    assert all(mixed.metrics(step) == pytest.approx(alone.metrics(step), rel=1e-3, abs=1e-5) for step in (2, 3, 4))


# Two network namespaces with a cable between them, in a user namespace, so that nothing of the machine's is changed.
TWO_NODES = """
unshare --net sleep 600 & other=$!
trap 'kill $other' EXIT
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
ip link add first type veth peer name second netns $other
node='ip link set lo up; ip address add $1/24 dev $0; ip link set $0 up; export GLOO_SOCKET_IFNAME=$0; shift; exec "$@"'
nsenter --target $other --net sh -ec "$node" second 10.9.0.2 "$@" & second=$!
sh -ec "$node" first 10.9.0.1 "$@"
wait $second
"""


@needs("ip")
@pytest.mark.parametrize("weights", ["lora", "full"])
def test_two_nodes_give_the_update_of_one_process_which_resumes_their_shards(spec, batches, tmp_path, capsys, weights):
    options = {"weights": weights, "pack_tokens": 40}
    alone, folder = JobFolder(tmp_path / "one"), write_job(tmp_path / "two", spec, batches[:2], steps=3, **options)
    expected = train(alone, spec, batches, **options)
    (script := tmp_path / "nodes.sh").write_text(TWO_NODES)
    nodes = LauncherSettings(nodes=2, command=f"unshare --map-root-user --net sh -e {script} {{words}}", retries=0)
    with launch_job(JOB_MODULE, folder.path, nodes) as wait_until:
        wait_until(lambda: folder.last_state() == 2)
        ranks = [process for process in processes_of(folder) if "RANK" in process.environ()]
        assert len({os.readlink(f"/proc/{rank.pid}/ns/net") for rank in ranks}) == 2
    until(lambda: not processes_of(folder), 60)
    shards = [file.stat().st_size for file in folder.state(2).glob("*.distcp")]
    assert len(shards) == 2 and min(shards) > 0.5 * max(shards)
    capsys.readouterr()
    actual = train(folder, spec, batches, **options)
    assert "taken again" not in capsys.readouterr().out
    assert actual.keys() == expected.keys() and all(torch.allclose(actual[n], expected[n], atol=1e-4) for n in actual)
    assert all(folder.metrics(step) == pytest.approx(alone.metrics(step), rel=1e-3, abs=1e-5) for step in (1, 2, 3))


def test_a_job_that_a_scheduler_kills_is_resumed_and_ends_with_the_same_weights(spec, batches, tmp_path):
    expected = train(JobFolder(tmp_path / "undisturbed"), spec, batches)
    folder = write_job(tmp_path / "a job's {folder}", spec, batches[:1], steps=4)
    # As under a scheduler, the job has no standard input and is not the launcher's child.
    scheduler = LauncherSettings(command="""setsid --wait sh -c 'sh -c "$0" < /dev/null' {line}""", retries=1)
    with launch_job(JOB_MODULE, folder.path, scheduler) as wait_until:
        wait_until(lambda: folder.finished_steps() == 1)
        (first,) = processes_of(folder)
        os.kill(first.pid, signal.SIGKILL)
        folder.weights(2).mkdir()
        (folder.weights(2) / "adapter_model.safetensors").write_bytes(b"half written")
        write_job(folder.path, spec, batches, steps=4)
        wait_until(lambda: folder.finished_steps() == 3)
        (second,) = processes_of(folder)
    assert not psutil.wait_procs([second], timeout=30)[1]
    assert all(torch.equal(weight, expected[name]) for name, weight in last_weights(folder).items())


@pytest.mark.docker
def test_a_job_runs_in_a_container_that_has_only_the_libraries(spec, batches, tmp_path, docker_sandbox, caplog):
    expected, folder = train(JobFolder(tmp_path / "here"), spec, batches), write_job(tmp_path / "there", spec, batches)
    libraries = list({sys.prefix, sys.base_prefix} - {"/usr"})
    settings = LauncherSettings(image=load_settings().sandbox.image, mounts=libraries, python=sys.executable, retries=0)
    with caplog.at_level("INFO"), launch_job(JOB_MODULE, folder.path, settings, [Path(spec.model)]) as wait_until:
        wait_until(lambda: folder.finished_steps() == 3)
    assert all(torch.allclose(weight, expected[name], atol=1e-5) for name, weight in last_weights(folder).items())
    assert "step 3" in (folder.path / "job.log").read_text() and "step 3" in caplog.text
    with engine() as api:
        assert not api.containers(filters={"label": "swe-flywheel.job=there"})
    with (
        pytest.raises(FlywheelError, match=r"in its container: .*not found"),
        launch_job(JOB_MODULE, folder.path, settings.model_copy(update={"python": "no-python"})) as wait_until,
    ):
        wait_until(lambda: False)


def test_a_job_on_a_work_pool_is_resumed_after_it_is_pre_empted(spec, batches, tmp_path, on_server):
    from prefect import get_client
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    expected = train(JobFolder(tmp_path / "here"), spec, batches)
    folder = write_job(tmp_path / "there", spec, batches[:1], steps=3)
    command = [sys.executable, "-m", "prefect", "worker", "start", "--pool", "gpus", "--type", "process"]
    variables = os.environ | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    worker = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path, env=variables)
    try:
        assert any("started" in line for line in worker.stdout)
        with temporary_settings({key: os.environ[key.name] for key in (PREFECT_API_URL, PREFECT_API_AUTH_STRING)}):
            with (
                pytest.raises(FlywheelError, match="no work pool 'cpus'"),
                launch_job(JOB_MODULE, folder.path, LauncherSettings(work_pool="cpus"), on_pool=on_work_pool),
            ):
                pass
            with launch_job(
                JOB_MODULE, folder.path, LauncherSettings(work_pool="gpus", retries=1), (), on_work_pool
            ) as wait:
                wait(lambda: folder.finished_steps() == 1)
                (first,) = processes_of(folder)
                assert worker.pid in [parent.pid for parent in first.parents()]
                first.kill()
                write_job(folder.path, spec, batches)
                wait(lambda: folder.finished_steps() == 3)
            with get_client(sync_client=True) as client:
                states = [run.state.name for run in client.read_flow_runs() if run.name == "job there"]
    finally:
        kill_process_tree(psutil.Process(worker.pid))
    assert sorted(states) == ["Completed", "Failed"]
    assert all(torch.equal(weight, expected[name]) for name, weight in last_weights(folder).items())


def test_the_job_imports_only_torch_transformers_and_peft():
    others = "pydantic sqlalchemy prefect dask docker libcst vllm tensorboardX matplotlib"
    modules = f"{JOB_MODULE}.__main__, {JOB_MODULE}.steps"
    code = f"import sys; sys.modules |= dict.fromkeys({others!r}.split()); import {modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
