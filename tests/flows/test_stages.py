"""The stage commands, on a real Prefect server and Dask cluster."""

from functools import partial

import httpx
import pytest

from swe_flywheel.environments.sets.membership import member_record
from swe_flywheel.flows.records import Stage
from swe_flywheel.verifiers.intervals import rate
from tests.helpers import flywheel, until
from tests.repositories import arithmetic, write
from tests.verifiers.bench import TESTED_INPUTS_ONLY, Bench

pytestmark = pytest.mark.slow


def shown_in_run(api, name, what, field):
    """That field of each task run, artifact or log of the flow runs with this name."""
    runs = httpx.post(f"{api}/flow_runs/filter", json={"flow_runs": {"name": {"any_": [name]}}}).json()
    ids = {"any_": [run["id"] for run in runs]}
    query = {"logs": {"flow_run_id": ids}} if what == "logs" else {"flow_runs": {"id": ids}}
    return [row[field] for row in httpx.post(f"{api}/{what}/filter", json=query).json()]


def test_a_failed_build_leaves_the_home_usable_and_mining_shows_in_prefect(on_server, tmp_path):
    source = write(arithmetic(tmp_path / "sums", 2), {"setup.py": "raise RuntimeError('no compiler')"})
    document, stderr = flywheel("mine", source, "--home", tmp_path / "home", status=1)
    assert "the build failed: RuntimeError: no compiler" in document["error"] and "Traceback" not in stderr
    (source / "setup.py").unlink()
    mined, _ = flywheel("mine", source, "--home", tmp_path / "home", "--set", "watched")
    assert len(mined["tasks"]) == 2 and mined["rejected"] == {}
    shown = partial(shown_in_run, on_server, "mine watched")
    until(lambda: "admitting mutation in sums.py::add1 of sums" in shown("task_runs", "name"), 60)
    assert any("Tasks of sums: 2/20, 0 rejected" in text for text in shown("artifacts", "description"))
    assert any(line.startswith("Admitted mutation in sums.py::add1") for line in shown("logs", "message"))


def test_audit_and_harden_run_as_flows_with_tasks_and_events(on_server, emitted, home, tmp_path):
    bench, settings = Bench(home), 'audit = {near_misses = 1, inputs = 60}\nquality.deny = ["shop"]'
    options = "--set", "one", "--home", home.path, "--config", write(tmp_path, {"f.toml": settings}) / "f.toml"
    before = {"false_positive_rate": rate([(bench.task.id, False)])}
    home.store.add(member_record("one", bench.task), Stage(id="earlier", run=Stage.audits_of("one"), result=before))
    for number in range(3):
        bench.submit(TESTED_INPUTS_ONLY, {"README.md": f"{number}\n"})
    audited, _ = flywheel("audit", *options)
    (jump,) = emitted("false-positives.jumped")
    assert jump["payload"]["now"] == audited[jump["payload"]["rate"]] == audited["false_positive_rate"]
    assert jump["resource"]["prefect.resource.id"] == "flywheel.set.one"
    hardened, _ = flywheel("harden", "--task", bench.task.id[:8], *options)
    assert [(step["task"], step["from"], step["to"]) for step in hardened["revised"]] == [(bench.task.id, 1, 2)]
    assert hardened["lineage"] == hardened["unreached"] == []
    assert (hardened["gate"], hardened["dataset"], hardened["benchmark_tasks"]) == ({}, None, [bench.task.id])
    assert (
        audited["false_positive_rate"].keys() == audited["false_negative_rate"].keys() == {"value", "low", "high", "n"}
    )
    assert audited["findings"] and all(
        finding.keys() >= {"rollout", "task", "kind", "evidence"} for finding in audited["findings"]
    )
    runs = {run["name"]: run for run in httpx.post(f"{on_server}/flow_runs/filter").json()}
    assert runs["audit one"]["state_type"] == runs["harden one"]["state_type"] == "COMPLETED"
    until(lambda: f"task {bench.task.id}" in shown_in_run(on_server, "harden one", "task_runs", "name"), 60)
    assert any("Hardening: 1/1" in text for text in shown_in_run(on_server, "harden one", "artifacts", "description"))


@pytest.mark.docker
def test_auto_mines_in_docker_where_an_engine_answers(on_server, docker_sandbox, tmp_path):
    options = ["--home", tmp_path / "home"]
    mined, stderr = flywheel("mine", arithmetic(tmp_path / "sums", 2), "--sandbox", "auto", "--limit", 1, *options)
    assert "Sandbox: docker" in stderr
    for sandbox in ("docker", "native"):
        assert flywheel("grade", mined["tasks"][0], "--gold", "--sandbox", sandbox, *options)[0]["verdict"] == "pass"
