"""An export never loses a file of the user's."""

import json

import pytest

from swe_flywheel import InputError
from swe_flywheel.flows.exchange.packs import pack_beside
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


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("name", ["swebench", "swesmith", "rollouts"])
def test_rows_without_digests_are_replaced_unless_a_field_was_added(export, hardened, tmp_path, name, suffix):
    hardened.flywheel.grade([(hardened.task.id, "")])
    export(name, out := tmp_path / f"rows{suffix}")
    pack_beside(out).unlink(missing_ok=True)
    export(name, out)
    pack_beside(out).unlink(missing_ok=True)
    first, *rest = (row.fields for row in read_rows(out))
    write_rows([*rest, first | {"my_note": "hours of review"}], out)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=out.name):
        export(name, out)
    assert contents(tmp_path) == before


def test_swesmiths_export_says_that_a_forged_report_passes_whatever_the_mark(export, hardened, tmp_path, capsys):
    result = export("swesmith", tmp_path / "rows.jsonl")
    (tasks,) = (tasks for check, tasks in result["not_carried"].items() if "a forged report passes" in check)
    assert (tasks, result["forgeable"]) == ([hardened.task.id], [])
    assert "a forged report passes" in capsys.readouterr().err
