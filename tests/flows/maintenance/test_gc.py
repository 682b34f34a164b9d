"""What `gc` frees, and what it leaves."""

import shutil
import subprocess
import sys

import pytest

from swe_flywheel import Flywheel, FlywheelError
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.records import Task
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import open_home, verdicts
from tests.repositories import write
from tests.servers import running
from tests.verifiers.bench import TESTED_INPUTS_ONLY, Bench


def test_gc_frees_nothing_by_the_word_of_an_empty_store(home):
    (home.path / "store.db").unlink()
    with pytest.raises(FlywheelError, match="the store is empty and the home is not"):
        Flywheel(home.path).gc()
    assert list(home.path.glob("blobs/*/*"))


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


def test_gc_keeps_the_parts_of_a_recorded_tree_and_frees_those_of_another(home):
    kept, stray = (store_tree(home.blobs, {"data": File(letter * (2 << 20))}) for letter in (b"a", b"b"))
    home.store.add(home.store.find(Task)[0].but(id="0" * 16, snapshot=kept))
    stray_parts = home.blobs.parts_of([stray])
    Flywheel(home.path, sandbox="native").gc()
    assert home.blobs.is_intact(kept) and stray_parts and not any(map(home.blobs.has, stray_parts))


def test_gc_frees_the_layers_of_a_killed_command(home):
    write(home.path, {f"running/layers/{'0' * 32}/layer/work/file": "x", "running/layers/mine/file": "x"})
    assert Flywheel(home.path, sandbox="native").gc()["folders"] == [f"running/layers/{'0' * 32}"]
