"""An export never loses a file of the user's."""

import json
import shutil
from pathlib import Path

import pytest

from swe_flywheel import InputError
from swe_flywheel.flows.exchange.replacing import MANIFEST
from swe_flywheel.flows.exchange.rows import read_rows, write_rows
from tests.repositories import write


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def export(hardened):
    return lambda name, out, set="one": hardened.flywheel.export(name, out, set=set, as_is=True)


@pytest.mark.parametrize("name", ["harbor", "verifiers", "datasets", "atif"])
def test_exporting_again_keeps_the_users_files_at_any_depth_and_drops_its_own_stale_ones(export, tmp_path, name):
    export(name, out := tmp_path / "out", set="default")
    folders = [path.relative_to(out) for path in (out, *out.rglob("*")) if path.is_dir()][::2]
    notes = {str(folder / file): b"mine" for folder in folders for file in ("my_notes.md", "own/test.sh")}
    write(out, notes)
    for path in (out, out, tmp_path / "fresh"):
        export(name, path)
    assert contents(out).items() >= notes.items()
    assert contents(out).keys() - notes.keys() == contents(tmp_path / "fresh").keys()
    assert all(any(path.iterdir()) for path in out.rglob("*") if path.is_dir())
    assert {path.name for path in tmp_path.iterdir()} == {"out", "fresh"}


def test_a_folder_that_is_no_export_is_refused(export, tmp_path):
    write(tmp_path, {"notes/mine.txt": "kept"})
    with pytest.raises(InputError, match="holds files that no export wrote"):
        export("harbor", tmp_path / "notes")


@pytest.mark.parametrize(
    ("name", "out", "kind"), [("swebench", "notes", "file"), ("harbor", "notes/mine.txt", "folder")]
)
def test_a_file_is_refused_for_a_folder_and_a_folder_for_a_file(export, tmp_path, name, out, kind):
    write(tmp_path, {"notes/mine.txt": "kept"})
    with pytest.raises(InputError, match=f"this format is a {kind}"):
        export(name, tmp_path / out)


def test_an_edited_file_is_neither_replaced_nor_removed(export, hardened, tmp_path):
    export("harbor", tmp_path, set="default")
    write(tmp_path, {(edited := f"{hardened.task.id}/instruction.md"): "Reworded."})
    before = contents(tmp_path)
    with pytest.raises(InputError, match=edited):
        export("harbor", tmp_path)
    assert contents(tmp_path) == before
    export("atif", tmp_path)
    assert {path: data for path, data in contents(tmp_path).items() if "/" in path} == {edited: b"Reworded."}


def test_a_file_of_the_users_is_not_replaced_by_a_new_one_of_its_name(export, tmp_path):
    export("harbor", tmp_path)
    before = contents(write(tmp_path, {"README.md": "Our tasks."}))
    with pytest.raises(InputError, match=r"README\.md"):
        export("datasets", tmp_path)
    assert contents(tmp_path) == before


def test_no_link_is_written_or_removed_through(export, hardened, tmp_path):
    export("harbor", out := tmp_path / "out")
    (link := out / hardened.task.id / "tests").rename(moved := tmp_path / "moved")
    link.symlink_to(moved)
    before = contents(moved)
    with pytest.raises(InputError, match=str(link.relative_to(tmp_path))):
        export("harbor", out)
    export("atif", out)
    assert link.is_symlink() and contents(moved) == before


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("swebench", "rows.jsonl"),
        ("swebench", "rows.jsonl.pack"),
        ("swesmith", "rows_profiles.py"),
        ("rollouts", "rows.jsonl"),
    ],
)
def test_a_file_of_rows_replaces_only_an_export_and_so_do_those_beside_it(export, tmp_path, name, theirs):
    row = json.dumps({"instance_id": "mine", "model_patch": ""}) + "\n"
    write(tmp_path, {theirs: row})
    with pytest.raises(InputError, match=theirs):
        export(name, tmp_path / "rows.jsonl")
    assert contents(tmp_path) == {theirs: row.encode()}
    write(tmp_path, {theirs: ""})  # As `mktemp` leaves it.
    assert export(name, tmp_path / "rows.jsonl") == export(name, tmp_path / "rows.jsonl")
    if not theirs.endswith(".pack"):
        before = contents(write(tmp_path, {theirs: contents(tmp_path)[theirs] + row.encode()}))
        with pytest.raises(InputError, match=theirs):
            export(name, tmp_path / "rows.jsonl")
        assert contents(tmp_path) == before


@pytest.fixture(params=["swebench.parquet", "swesmith.json", "rollouts.jsonl", "rollouts.parquet"])
def rows(export, hardened, tmp_path, request):
    """An exported file of rows, whose stem is its format."""
    hardened.flywheel.grade([(hardened.task.id, "")])
    export((out := tmp_path / request.param).stem, out)
    return out


def edit_first_row(path, **fields):
    first, *rest = (row.fields for row in read_rows(path))
    write_rows([first | fields, *rest], path)


def forget_digests(path):
    path.with_name(f".{path.name}{MANIFEST}").unlink()


def test_rows_with_a_changed_value_are_not_replaced(export, rows):
    edit_first_row(rows, instance_id="reviewed")
    before = contents(rows.parent)
    with pytest.raises(InputError, match=rows.name):
        export(rows.stem, rows)
    assert contents(rows.parent) == before


def test_unedited_rows_are_replaced_and_no_copy_is_kept(export, rows):
    before = contents(rows.parent)
    assert export("rollouts" if rows.stem == "swebench" else "swebench", rows)["kept"] is None
    assert rows.read_bytes() != before[rows.name]


def test_rows_without_digests_are_kept_aside_and_no_earlier_copy_is_lost(export, rows, capsys):
    edits = {}
    for value in ("reviewed", "reviewed again"):
        edit_first_row(rows, instance_id=value)
        forget_digests(rows)
        edited = rows.read_bytes()
        kept = export(rows.stem, rows)["kept"]
        assert kept in capsys.readouterr().err.replace("\n", "") and rows.read_bytes() != edited
        edits[Path(kept, rows.name)] = edited
    assert len(edits) == 2 and all(path.read_bytes() == edited for path, edited in edits.items())


def test_rows_without_digests_are_not_replaced_if_a_field_was_added(export, rows):
    edit_first_row(rows, my_note="hours of review")
    forget_digests(rows)
    before = contents(rows.parent)
    with pytest.raises(InputError, match=rows.name):
        export(rows.stem, rows)
    assert contents(rows.parent) == before


def test_an_edit_in_a_copied_folder_of_version_0_1_is_kept_aside(export, hardened, tmp_path):
    export("harbor", original := tmp_path / "original")
    edited = f"{hardened.task.id}/instruction.md"
    write(original, {edited: "Reworded.", MANIFEST: f"{hardened.task.id}\ntasks.pack\n"})
    copy = shutil.copytree(original, tmp_path / "copy", copy_function=shutil.copy)  # No time tells the edit now.
    assert Path(export("harbor", copy)["kept"], edited).read_text() == "Reworded."
    assert export("harbor", copy)["kept"] is None
