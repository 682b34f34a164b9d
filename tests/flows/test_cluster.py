"""A Dask scheduler and two workers that share no disk, with PostgreSQL and SeaweedFS's S3, each started apart."""

import glob
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import pytest
import s3fs
from distributed import Client, Security

from swe_flywheel import Flywheel, FlywheelError
from swe_flywheel.environments.records import MiningAttempt
from swe_flywheel.flows.maintenance.gc import collect_garbage
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.records import AuditPass, Rollout
from tests.helpers import flywheel, mine_into, needs, open_home, until
from tests.listeners import listeners, openings
from tests.repositories import arithmetic, write
from tests.servers import PASSWORD, free_port, running
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.slow
SETTINGS = {"audit": {"near_misses": 1, "inputs": 16}}


@pytest.fixture(scope="module")
def database():
    if not (programs := glob.glob("/usr/lib/postgresql/*/bin")):
        pytest.skip("PostgreSQL is not installed")
    user, port = {"user": 65534, "cwd": "/"} if os.geteuid() == 0 else {}, free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chown(write(Path(folder), {"password": PASSWORD}), user.get("user", -1), -1)
        options = ["--no-sync", "--username=team", "--auth=password", f"--pwfile={folder}/password", "-E", "UTF8"]
        subprocess.run([f"{programs[0]}/initdb", *options, f"{folder}/data"], check=True, capture_output=True, **user)
        with running([f"{programs[0]}/postgres", "-F", "-D", f"{folder}/data", "-k", folder, "-p", port], port, **user):
            url = f"postgresql://team:{PASSWORD}@127.0.0.1:{port}"

            def created():
                with suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres", autocommit=True) as admin:
                    return [admin.execute(f"CREATE DATABASE {name}") for name in ("alone", "cluster", "shared")]

            until(created, 60)
            yield url


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    ports = {
        f"{name}.port{kind}": free_port() for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    for name, value in {
        "ACCESS_KEY_ID": "team",
        "SECRET_ACCESS_KEY": PASSWORD,
        "ENDPOINT_URL": endpoint,
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    options = [f"-{name}={port}" for name, port in ports.items()] + [
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
    ]
    with running(
        ["weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={tmp_path}", *options], ports["s3.port"], cwd=tmp_path
    ):
        files = s3fs.S3FileSystem(skip_instance_cache=True)

        def takes_a_file():
            with suppress(OSError):
                files.makedirs("tasks", exist_ok=True)
                files.pipe_file("tasks/other.txt", b"not ours")
                return True

        until(takes_a_file, 120)
        yield "s3://tasks/blobs"


@pytest.fixture
def certified(tmp_path, monkeypatch):
    """Dask's certificate and variables, from the manual's own lines."""
    example = blocks(ROOT / "docs/cluster.md", "sh")[0].splitlines()
    script = "\n".join([*(line for line in example if line.startswith(("openssl", "export DASK_"))), "env"])
    shown = subprocess.check_output(["bash", "-ec", script], env={"HOME": str(tmp_path)}, text=True)
    variables = dict(line.split("=", 1) for line in shown.splitlines() if line.startswith("DASK_"))
    assert (tmp_path / "dask.pem").stat().st_mode & 0o077 == 0
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_postgresql_keeps_any_text_counts_once_and_takes_many_writers(database):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(Store, [f"{database}/alone"] * 4))
        odd = Rollout(id="", task="it's 100%", patch="\0\udc80", origin="probe", author="a", statement_version=1)
        list(pool.map(lambda store: store.add(*(odd.but(id=f"ab{number}") for number in range(50))), stores))
    store = stores[0]
    store.add(AuditPass(id="e", task="t", version=1, rollouts=['"reached": true\0'], reached=False))
    assert store.tally(Rollout, "origin") == {"probe": 50} and store.tally(AuditPass, "task/reached") == {"t/0": 1}
    assert store.find(Rollout, task=[odd.task])[0] == odd.but(id="ab0") and store.find(Rollout, id=[]) == []
    assert store.find_by_prefix(Rollout, "AB49").id == "ab49" and len(list(store.bodies())) == 51
    with pytest.raises(FlywheelError, match="cannot use the store") as refusal:
        Store(f"{database}/missing")
    assert PASSWORD not in str(refusal.value)


@needs("weed")
def test_a_cluster_gives_one_machines_tasks_and_verdicts_though_a_worker_is_killed(
    database, bucket, certified, on_server, tmp_path, monkeypatch
):
    source, port = arithmetic(tmp_path / "sums", 2), free_port()
    alone = open_home(tmp_path / "alone", **SETTINGS)
    tasks = mine_into(alone, source, kinds=["mutation"], limit=2).tasks
    harden(alone, on_threads, audit(alone, on_threads, active_cases(alone.store, "default"), measure=False))
    expected = outcome(Flywheel(alone.path))
    write(tmp_path, {"flywheel.toml": "audit = {near_misses = 1, inputs = 16}"})
    shared = {"STORE_URL": f"{database}/cluster", "STORE_BLOBS": bucket, "CLUSTER_ADDRESS": f"tls://127.0.0.1:{port}"}
    dask, local = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            running([*dask, "scheduler", "--protocol", "tls", "--port", port, *local], port, cwd=tmp_path)
        )
        start = [*dask, "worker", shared["CLUSTER_ADDRESS"], "--nthreads", 1, "--no-nanny", *local]
        homes = [tmp_path / name for name in ("first", "second")]
        workers = [
            stack.enter_context(running(start, cwd=tmp_path, env=os.environ | {"FLYWHEEL_HOME": str(home)}))
            for home in homes
        ]
        for name, value in shared.items():
            monkeypatch.setenv(f"FLYWHEEL_{name}", value)
        with dask_client(shared["CLUSTER_ADDRESS"]) as client:
            client.wait_for_workers(2, timeout=300)
        checks = flywheel("doctor", "--cluster", cwd=tmp_path)[0]["checks"]
        assert len(checks) == 11 and sum("sandbox" in check["name"] for check in checks) == 2
        assert os.geteuid() != 0 or openings(listeners(scheduler, *workers)) == []
        assert flywheel("mine", source, "--kind", "mutation", "--limit", 2, cwd=tmp_path)[0]["tasks"] == tasks
        with running(
            [sys.executable, "-m", "swe_flywheel", "harden", "--json"], cwd=tmp_path, stdout=subprocess.PIPE
        ) as command:
            busy = until(lambda: busy_workers(shared["CLUSTER_ADDRESS"]))
            next(worker for worker in workers if worker.pid in busy).kill()
            assert len(json.loads(command.communicate()[0])["revised"]) == 2
    ours = Flywheel(tmp_path / ".flywheel")
    assert outcome(ours) == expected
    assert all(
        list(home.glob("builds/*/bin")) and not list(home.glob("store.db")) + list(home.glob("blobs")) for home in homes
    )
    assert ours.gc()["blobs"] >= 3 and ours.grade(tasks[0], gold=True)["verdict"] == "pass"


def test_gc_waits_for_other_homes_of_the_same_store(database, tmp_path):
    shared = {"url": f"{database}/shared", "blobs": f"file://{tmp_path}/blobs"}
    ours, theirs = (open_home(tmp_path / name, store=shared) for name in "ab")
    theirs.store.add(MiningAttempt(id="visit", source="source", settings={}, request={}))
    theirs.blobs.put(b"about to be recorded")
    with pytest.raises(FlywheelError, match="another home has this store open"):
        collect_garbage(ours, dry_run=False)
    theirs.store.engine.dispose()
    until(lambda: not ours.store.has_other_clients(), 30)
    assert collect_garbage(ours, dry_run=False)["blobs"] == 1


def test_a_tls_address_with_no_certificate_is_refused_with_its_cause(tmp_path):
    settings = f'cluster.address = "tls://127.0.0.1:{free_port()}"\nstore.blobs = "file://{tmp_path}/blobs"'
    write(tmp_path, {"flywheel.toml": f"{settings}\ncluster.wait_seconds = 1"})
    assert "distributed.comm.tls" in flywheel("doctor", "--cluster", cwd=tmp_path, status=2)[0]["error"]


def dask_client(address):
    pem = os.environ["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"]
    return Client(address, set_as_default=False, security=Security(tls_ca_file=pem, tls_client_cert=pem))


def busy_workers(address):
    with dask_client(address) as client:
        return [pid for worker, pid in client.run(os.getpid).items() if client.processing().get(worker)]


def outcome(ours):
    rollouts = sorted(ours.rollouts_list(probes=True), key=lambda rollout: rollout["id"])
    return ours.tasks_list(), rollouts, [ours.verifiers_show(task["id"]) for task in ours.tasks_list()]
