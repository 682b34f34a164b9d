"""A pack comes from another machine, so importing checks it first."""

import zipfile

import pytest

from swe_flywheel import Flywheel, InputError
from swe_flywheel.flows.exchange.packs import pack_beside


@pytest.fixture
def rows(hardened, tmp_path):
    hardened.flywheel.export("swebench", tmp_path / "a.jsonl", set="one", as_is=True)
    return tmp_path / "a.jsonl"


def edit_records(pack, old, new):
    with zipfile.ZipFile(pack) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(pack, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(old, new) if name.startswith("tasks/") else data)


def assert_refused(rows, cause):
    new_home = Flywheel(rows.with_name("new"), sandbox="native")
    with pytest.raises(InputError, match=cause):
        new_home.import_(rows)
    assert new_home.tasks_list() == []


def test_a_path_that_leads_out_of_its_tree_is_refused(rows):
    edit_records(pack_beside(rows), b'"files": {}', b'"files": {"../../x": "y"}')
    assert_refused(rows, "leads out of its tree")


def test_an_id_that_is_a_path_is_refused(rows, hardened):
    edit_records(pack_beside(rows), hardened.task.environment.encode(), b"../x")
    assert_refused(rows, "do not belong together")


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"verifiers"', b'"others"'), (b'"files": {}', b'"files": ' + b"[" * 200_000)],
    ids=["a missing field", "deep nesting"],
)
def test_a_damaged_record_is_refused(rows, old, new):
    edit_records(pack_beside(rows), old, new)
    assert_refused(rows, "is damaged")


def test_rows_without_their_pack_are_refused(rows):
    pack_beside(rows).unlink()
    assert_refused(rows, r"line 1: this was exported with a\.jsonl\.pack")
