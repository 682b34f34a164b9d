"""A disk with no room at all, and blobs that a fault has damaged."""

import json
import subprocess
import sys

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.environments.records import Member, Task
from swe_flywheel.flows.exchange.packs import write_pack
from swe_flywheel.infra.errors import FULL_DISK, FlywheelError
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import mine_into
from tests.repositories import write

FILL = {
    "space": "cat /dev/zero >small/filler",
    "inodes": "n=0; while true >small/filler$n; do n=$((n + 1)); done",
}


def blob_file(home, name):
    return home.path / "blobs" / name[:2] / name


@pytest.mark.parametrize(("lacking", "killed"), [("space", False), ("space", True), ("inodes", False)])
def test_on_a_wholly_full_disk_commands_say_so_and_gc_frees_space(home, tmp_path, lacking, killed):
    garbage = [home.blobs.put(bytes([number]) * 100_000) for number in range(5)]
    in_use = home.blobs.put(b"in_use")
    task = active_cases(home.store, "default")[0].task.id
    home.store.add(Member(id=in_use, set="other", task=task))
    if not killed:  # After a kill, the newest records are only in SQLite's log.
        home.store.engine.dispose()
    write(tmp_path, {"small/.keep": "", "fix.diff": ""})
    script = f"""mount -t tmpfs -o size=20m,nr_inodes=500 tmpfs small && mkdir small/home
        tar -C {home.path} --exclude=./builds --exclude=./cache --exclude=./store.db-shm -c . | tar -C small/home -xo
        {FILL[lacking]}
        "$@" grade {task} --patch fix.diff >graded; "$@" gc >freed; "$@" tasks list >listed; ls -R small/home >left"""
    command = [sys.executable, "-m", "swe_flywheel", "--json", "--home", "small/home", "--sandbox", "native"]
    subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", *command], cwd=tmp_path, check=True)
    graded, freed, listed = (json.loads((tmp_path / name).read_text()) for name in ("graded", "freed", "listed"))
    assert graded == {"error": FULL_DISK} and freed["bytes"] >= 500_000 and len(listed) == 8
    assert [name for name in (*garbage, in_use) if name in (tmp_path / "left").read_text()] == [in_use]


@pytest.mark.slow
def test_a_result_that_cannot_be_written_names_the_full_disk(tmp_path):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "swe_flywheel", "status", "--json", "--home", tmp_path]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, f"error: cannot write the result: {FULL_DISK}\n")


@pytest.mark.parametrize("damage", [b"", b"bytez", b"bytes and more"])
def test_a_damaged_blob_is_replaced_when_its_bytes_come_again(tmp_path, damage):
    blobs = Blobs(str(tmp_path))
    name = blobs.put(b"bytes")
    (tmp_path / name[:2] / name).write_bytes(damage)
    assert blobs.get(blobs.put(b"bytes")) == b"bytes"


def test_importing_again_mends_emptied_blobs(home, tmp_path):
    flywheel, task = Flywheel(home.path, sandbox="native"), home.store.find(Task, kind="commit")[0]
    home.store.add(Member(id="alone", set="alone", task=task.id))
    write_pack(home, active_cases(home.store, "alone"), pack := tmp_path / "tasks.pack")
    before = {name: home.blobs.get(name) for name in (task.snapshot, task.delta, task.gold_patch)}
    for name in before:
        blob_file(home, name).write_bytes(b"")
    with pytest.raises(FlywheelError, match="is damaged; import or mine its task again"):
        home.blobs.get(task.snapshot)
    assert flywheel.import_(pack)["tasks"] == [task.id]
    assert {name: home.blobs.get(name) for name in before} == before


def test_mining_again_mends_emptied_blobs(home, shop_repository):
    task = home.store.find(Task, kind="commit")[0]
    before = {name: home.blobs.get(name) for name in (task.snapshot, task.delta, task.gold_patch)}
    for name in before:
        blob_file(home, name).write_bytes(b"")
    assert task.id in mine_into(home, shop_repository, kinds=["commit"]).tasks
    assert {name: home.blobs.get(name) for name in before} == before
