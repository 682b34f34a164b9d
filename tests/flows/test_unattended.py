"""What goes wrong when nobody is watching: kills, budgets, a full disk and the garbage that they leave."""

import errno
import json
import shutil
import signal
import subprocess
import sys

import httpx
import pytest
from filelock import FileLock

from swe_flywheel import Flywheel, FlywheelError, InputError
from swe_flywheel.flows import change_detection as news
from swe_flywheel.flows.records import Iteration, Run
from swe_flywheel.flows.runs import open_run
from swe_flywheel.flows.runtime.budgets import Budget, BudgetSpent
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, resolve_model
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.verifiers.audit.task_errors import guarded
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.records import Attempt, Rollout
from tests.helpers import flywheel, is_gone, mine_into, open_home, sandboxed_by, until, verdicts
from tests.repositories import arithmetic, write
from tests.servers import running
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench

COMMAND = [sys.executable, "-m", "swe_flywheel"]


def state_of(api, name):
    runs = httpx.post(f"{api}/flow_runs/filter", json={"flow_runs": {"name": {"any_": [name]}}}, timeout=60).json()
    return [(one["id"], one["state_type"]) for one in runs]


@pytest.mark.slow
def test_a_kill_a_cancel_and_ctrl_c_leave_no_process_and_no_run_that_seems_alive(on_server, tmp_path):
    source = arithmetic(tmp_path / "sums", 2)
    write(source, {"conftest.py": "import time\ntime.sleep(600)\n"})

    def cancel(_):
        ((run, _),) = state_of(on_server, "mine cancelled")
        httpx.post(f"{on_server}/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})

    endings = {
        "killed": lambda one: one.kill(),
        "cancelled": cancel,
        "interrupted": lambda one: one.send_signal(signal.SIGINT),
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


@pytest.mark.slow
def test_a_killed_server_comes_back_and_a_stopped_one_ends_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_CLIENT_MAX_RETRIES", "0")
    command = [sys.executable, "-m", "tests.flows.lost_server", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.stdout == "It is back.\n" and "has gone; run the same command again" in done.stderr


@pytest.mark.slow
def test_a_run_stops_at_its_budget_and_never_overlaps_another(emitted, small_model, tmp_path):
    write(tmp_path, {"flywheel.toml": f'budget.hours = 0\nmodel.name = "{small_model}"'})
    arguments = "run", arithmetic(tmp_path / "sums", 2)
    assert "has taken its 0 hours" in flywheel(*arguments, cwd=tmp_path, status=1)[0]["error"]
    assert emitted("budget.spent")
    with FileLock(tmp_path / ".flywheel/running/loop-default.lock"):
        assert "already running" in flywheel(*arguments, cwd=tmp_path, status=1)[0]["error"]


def test_a_budget_counts_this_runs_dollars_and_the_whole_home(tmp_path):
    def spend(name, cost):
        attempt = Attempt(checkpoint="c", effort="max", hint="none", cost=cost, trajectory="")
        home.store.add(
            Rollout(id=name, task="t", patch="", origin="model", author="c", statement_version=1, attempt=attempt)
        )

    home = open_home(tmp_path, budget={"usd": 1})
    spend("earlier", 5)
    budget = Budget(home)
    for name in "ab":
        spend(name, 0.4)
        budget.check()
    spend("c", 0.4)
    with pytest.raises(BudgetSpent, match=r"\$1.2, of \$1"):
        budget.check()
    with pytest.raises(BudgetSpent, match=r"budget\.disk_gb"):
        Budget(open_home(tmp_path, budget={"disk_gb": 1e-5})).check()


def test_only_a_commit_a_promotion_a_label_or_a_version_is_news(home):
    bench, store, run = Bench(home), home.store, Run(id="r", request="same", iterations=1, start="base")
    seen = news.outlook(store, [], "base") | {"heads": {"shop": "abc"}}
    store.add(run)
    news.note_start(store, run, seen)
    assert news.news(store, "same", "default", seen) == ["the last run did not finish"]
    store.add(
        Iteration(
            id="r/1", run="r", number=1, tasks=1, rollouts=1, started_from="", checkpoint="", promoted=False, stages={}
        )
    )
    news.note_end(store, run)
    bench.submit(RIGHT)
    bench.audit()
    assert news.news(store, "same", "default", seen) == [] and news.news(store, "other", "default", seen) == [
        "this is the first run"
    ]
    assert news.news(store, "same", "default", seen | {"heads": {"shop": "def"}, "start": "new"}) == [
        "new commits",
        "a promoted checkpoint",
    ]
    bench.submit(TESTED_INPUTS_ONLY, label="wrong")
    bench.harden()
    assert news.news(store, "same", "default", seen) == ["new labels", "new verifier versions"]
    assert news.news(store, "same", "another-set", seen) == []


def test_a_failed_run_is_resumed_until_there_is_a_new_commit(tmp_path):
    store, start = open_home(tmp_path).store, base_checkpoint("model")
    first = open_run(store, "asked", 1, start)
    news.note_start(store, first, {"heads": {"shop": "abc"}})
    for failed, head, resumed in ((False, "def", True), (True, "abc", True), (True, "def", False)):
        if failed:
            news.note_failure(store, first)
        news.give_up_if_failed(store, first.request, {"heads": {"shop": head}})
        assert (open_run(store, "asked", 1, start) == first) == resumed


def test_mining_more_adds_no_others_when_it_is_resumed(home, shop_repository):
    first, again = (mine_into(home, shop_repository, kinds=["mutation"], limit=1, more=True, members=8) for _ in "ab")
    assert first.tasks == again.tasks and len(active_cases(home.store, "default")) == 9


def test_an_outage_is_no_fault_of_one_task(home):
    def work(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        guarded(work)(home, Bench(home).dossier)


def test_gc_frees_nothing_by_the_word_of_an_empty_store(home):
    (home.path / "store.db").unlink()
    with pytest.raises(FlywheelError, match="the store is empty and the home is not"):
        Flywheel(home.path).gc()
    assert list(home.path.glob("blobs/*/*"))


def test_a_checkpoint_is_promoted_by_hand_and_can_be_taken_back(tmp_path):
    home, ours = open_home(tmp_path), Flywheel(tmp_path)
    base = base_checkpoint(resolve_model(home, None).model)
    home.store.add(base, Checkpoint(id="abc123", model=base.model, kind="rl", parent=base.id))
    assert ours.checkpoints_promote("abc") == {"promoted": "abc123", "in_place_of": base.id}
    assert [one["promoted"] for one in ours.checkpoints_list()] == [False, True] and resolve_model(
        home, None
    ).id == "abc123"
    assert ours.checkpoints_promote("base")["promoted"] == resolve_model(home, None).id == base.id
    with pytest.raises(InputError, match="no checkpoint of this home"):
        ours.checkpoints_promote("ffff")


def test_gc_frees_only_what_nothing_refers_to(home):
    bench, ours = Bench(home), Flywheel(home.path, sandbox="native")
    rollout = bench.submit(TESTED_INPUTS_ONLY)["rollout"]
    bench.harden()
    stray, unused = home.blobs.put(b"x" * 5000), f"builds/{'a' * 16}-{'b' * 16}/flywheel.stamp"
    halves = ("builds/a-b.flywheel.partial/x", unused, "checkpoints/half.flywheel.partial/x")
    write(home.path, dict.fromkeys([*halves, "jobs/unfinished/weights/1/x", "blobs/notes.txt"], "x"))
    holder = f"from tests.helpers import *; open_home(Path({str(home.path)!r})).blobs; print(flush=True); input()"
    with running([sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(FlywheelError, match="another command is using this home"):
            ours.gc()
    planned = ours.gc(dry_run=True)
    assert home.blobs.has(stray) and planned["bytes"] > 5000
    assert ours.gc() == planned | {"dry_run": False} and ours.gc()["bytes"] == 0
    assert planned["folders"] == [path.rpartition("/")[0] for path in halves] and not home.blobs.has(stray)
    assert (home.path / "jobs/unfinished/weights/1/x").exists() and (home.path / "blobs/notes.txt").exists()
    copy = open_home(shutil.copytree(home.path, home.path.with_name("copy"), symlinks=True))  # With nothing in memory.
    assert {verdicts(copy, case) for case in active_cases(copy.store, "default")} == {("pass", "fail")}
    assert ours.rollouts_replay(rollout)["witness"]["holds"] and ours.sources_log("shop")["log"]


@pytest.mark.parametrize("room", ["8k", "300k"])
def test_a_full_disk_is_named_and_the_command_goes_on_afterwards(home, tmp_path, room):
    rows = [{"instance_id": Bench(home).task.id, "model_patch": f"{number}" * 20_000} for number in range(40)]
    write(tmp_path, {"rows.json": json.dumps(rows), "small/.keep": ""})
    grade = '"$@" grade --predictions rows.json --home small/home --sandbox native --json'
    script = f"""mount -t tmpfs -o size=200m tmpfs small && cp -a {home.path} small/home
        head -c {room} /dev/zero >small/room; cat /dev/zero >small/filler 2>/dev/null; rm small/room
        {grade} 2>said >first; echo $?; rm small/filler; {grade} >second"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", *COMMAND], cwd=tmp_path, capture_output=True)
    assert (done.stdout, done.returncode) == (b"1\n", 0), done.stderr
    assert "the disk is full" in (said := (tmp_path / "said").read_text()) and "Traceback" not in said
    assert len({one["rollout"] for one in json.loads((tmp_path / "second").read_text())}) == 40


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--cron", "every night", "."], "is no cron schedule"),
        (["--cron", "0 2 * * *"], "no source was given"),
        (["--timezone", "Mars/Olympus"], "unknown time zone"),
        (["--port", "70000"], "a port is from 1"),
    ],
)
def test_serve_refuses_bad_input_before_it_starts_a_server(tmp_path, arguments, cause):
    assert cause in flywheel("serve", *arguments, cwd=tmp_path, status=2)[0]["error"]
    assert not (tmp_path / ".flywheel/prefect/server.json").exists()
