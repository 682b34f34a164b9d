"""What `gc` frees, and what it leaves."""

import shutil
import subprocess
import sys

import pytest

from swe_flywheel import Flywheel, FlywheelError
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
