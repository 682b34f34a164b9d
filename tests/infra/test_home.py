"""The user's files are theirs, inside a home and in a folder that was named as one by mistake."""

import os
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.environments.records import MiningAttempt
from swe_flywheel.environments.sets.publish import publish
from swe_flywheel.flows.maintenance.gc import collect_garbage
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import staged_folder
from swe_flywheel.trainer.records import Checkpoint
from tests.helpers import flywheel, open_home
from tests.repositories import write

FIRST, SECOND, THIRD = (letter * 16 for letter in "abc")


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("held", ["checkpoints/my-run/model.bin", "notes.txt", ".gitignore", "prefect/flow.py"])
def test_a_folder_that_holds_other_things_is_refused_and_left_alone(tmp_path, held):
    before = files_in(write(tmp_path, {held: "mine"}))
    for command in (Flywheel(tmp_path).status, Flywheel(tmp_path).gc):
        with pytest.raises(InputError, match=f"is not a home, and holds other things \\({held.split('/')[0]}"):
            command()
    assert files_in(tmp_path) == before


@pytest.mark.slow
def test_another_programs_database_is_not_taken_for_a_store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as theirs:
        theirs.execute("CREATE TABLE tasks (title)")
    before = files_in(tmp_path)
    assert "is not a home" in flywheel("tasks", "list", "--home", tmp_path, status=2)[0]["error"]
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    "held",
    [
        {"use.lock": "", "builds/a/b": "a worker's home"},
        {".gitignore": "*\n", "sandbox": "native"},
        {"prefect/server.lock": "", "prefect/prefect.db": ""},
    ],
)
def test_a_home_of_an_earlier_version_opens_without_a_store_of_its_own(tmp_path, held):
    assert Flywheel(write(tmp_path, held)).tasks_list() == []


def test_a_backup_without_lock_files_opens(home):
    for lock in home.path.glob("*.lock"):
        lock.unlink()
    assert len(Flywheel(home.path).tasks_list()) == 8


@pytest.mark.parametrize("exists", [False, True])
def test_a_new_home_is_private_however_many_make_it_at_once(tmp_path, exists):
    for number in range(20):
        path = tmp_path / str(number)
        if exists:
            path.mkdir(mode=0o755)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(open_home(path).folder, "abcdefgh"))
        assert stat.S_IMODE(path.stat().st_mode) == 0o700 and (path / ".gitignore").read_text() == "*\n"


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def earlier_home(path, mode, added=()):
    write(path, {"use.lock": "", "blobs/a": "", "store.db.lock": "", "store.db": ""} | dict(added)).chmod(mode)
    return path


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o775, 0o700), (0o2755, 0o2700), (0o2775, 0o2770)])
def test_an_earlier_home_is_closed_once_and_only_a_teams_group_stays(tmp_path, before, after):
    Flywheel(earlier_home(tmp_path, before)).tasks_list()
    assert mode_of(tmp_path) == after
    tmp_path.chmod(0o755)
    Flywheel(tmp_path).tasks_list()
    assert mode_of(tmp_path) == 0o755


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files away")
@pytest.mark.parametrize(("path", "user", "group"), [(".", -1, 4242), ("blobs", 4242, -1)])
def test_a_group_that_was_chosen_or_is_in_use_keeps_an_earlier_home(tmp_path, path, user, group):
    os.chown(earlier_home(tmp_path, 0o775) / path, user, group)
    Flywheel(tmp_path).tasks_list()
    assert mode_of(tmp_path) == 0o770


def test_beside_the_users_files_only_what_is_ours_is_closed(tmp_path):
    earlier_home(tmp_path, 0o755, {"notes/a.md": "mine"})
    theirs = {path: mode_of(path) for path in (tmp_path, tmp_path / "notes", tmp_path / "notes/a.md")}
    Flywheel(tmp_path).tasks_list()
    ours = [tmp_path / "blobs", open_home(tmp_path).folder("datasets"), *tmp_path.glob("store.db*")]
    assert {mode_of(path) & 0o077 for path in ours} == {0}
    assert {path: mode_of(path) for path in theirs} == theirs


def test_gc_removes_what_we_left_and_nothing_of_the_users(home, tmp_path):
    home.store.add(Checkpoint(id=FIRST, model="m", kind="rl"))
    (build,) = {path for path in (home.path / "builds").iterdir() if path.is_dir()}
    ours = [
        f"builds/{FIRST}-{SECOND}/flywheel.stamp",
        f"builds/{SECOND}-{SECOND}.partial/lib",
        f"checkpoints/{SECOND}/adapter_model.safetensors",
        f"checkpoints/{FIRST}.flywheel.partial/config.json",
        f"drafts/{SECOND}-7/config.json",
        "converted/tmpab_12345/tmp0123abcd/model.safetensors",
        "sources/six-1.0.partial/sdist",
        "datasets/default.partial/data/train-00000-of-00001.parquet",
        f"jobs/{FIRST}/weights/2/COMPLETE",
    ]
    kept = [
        *(f"jobs/{job}/job.json" for job in (FIRST, SECOND)),
        f"jobs/{SECOND}/weights/1/COMPLETE",
        "checkpoints/my-run/model.safetensors",
        "checkpoints/notes.txt",
        f"checkpoints/{THIRD}/adapter_model.safetensors",
        f"checkpoints/{FIRST}-backup/config.json",
        "builds/release/app",
        "builds/release.partial/app",
        f"builds/{THIRD}-{THIRD}/app",
        f"builds/{build.name}.bak/flywheel.stamp",
        "converted/model.gguf",
        "converted/tmp_weights/model.safetensors",
        "drafts/letter.md",
        "sources/video-1.partial/frames",
        "datasets/mine.partial/rows.csv",
        "jobs/mine/weights/1/COMPLETE",
        "cache/distrusted/mine/note",
    ]
    write(home.path, dict.fromkeys([*ours, *kept], "x"))
    outside = write(tmp_path / "outside", {"flywheel.stamp": "x"})
    (link := home.path / f"builds/{THIRD}-{FIRST}").symlink_to(outside)
    assert len(Flywheel(home.path).gc()["folders"]) == len(ours)
    assert [path for path in (*ours, *kept) if (home.path / path).exists()] == kept
    assert os.listdir(link) == ["flywheel.stamp"] and build.exists()


def test_writing_a_folder_whole_leaves_the_users_folder_beside_it(tmp_path):
    write(tmp_path, {"model.partial/mine": "x"})
    with staged_folder(tmp_path / "model") as partial:
        (partial / "ours").write_text("y")
    assert files_in(tmp_path) == {"model.partial/mine": b"x", "model/ours": b"y"}


@pytest.mark.slow
def test_publishing_replaces_only_the_files_that_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr("swe_flywheel.environments.sets.publish.check_quality", lambda *_: None)
    home = open_home(tmp_path)
    folder = publish(home, "set", [{"split": "train"}, {"split": "test"}])
    theirs = {"README.md": b"a card", "data/extra.csv": b"rows"}
    write(folder, theirs)
    publish(home, "set", [{"split": "train"}])
    assert files_in(folder).keys() == {*theirs, "data/train-00000-of-00001.parquet"}
    copy = files_in(shutil.copytree(folder, folder.with_name("mine")))
    with pytest.raises(InputError, match="a dataset that this home did not publish"):
        publish(home, "mine", [{"split": "test"}])
    assert publish(home, "set", []) is publish(home, "mine", []) is None
    assert files_in(folder) == theirs and files_in(folder.with_name("mine")) == copy


def test_gc_frees_no_blob_where_another_store_keeps_its_own(tmp_path):
    ours, theirs = (open_home(tmp_path / name, store={"blobs": f"file://{tmp_path}/blobs"}) for name in "ab")
    for home in (ours, theirs):
        log = home.blobs.put(home.path.name.encode())
        home.store.add(MiningAttempt(id="visit", source="source", settings={}, request={}, log=log))
    with pytest.raises(FlywheelError, match=r"b/store\.db keeps its blobs in the same place"):
        collect_garbage(ours, dry_run=False)
    assert theirs.blobs.get(log) == b"b"
