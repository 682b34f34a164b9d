"""A report or an exported checkpoint never takes the place of a file of the user's."""

import pytest

from swe_flywheel import Flywheel, InputError
from tests.repositories import write


@pytest.fixture
def empty_home(tmp_path_factory):
    return Flywheel(tmp_path_factory.mktemp("empty") / "home", sandbox="native")


def test_an_edited_report_is_not_replaced(empty_home, tmp_path):
    empty_home.report(out := tmp_path / "report.html")
    whole = out.read_bytes()
    for edited in (whole + b"Mine", whole.replace(b"<nav>", b"<nav>Mine"), whole.replace(b"\n", b"\r\n")):
        out.write_bytes(edited)
        with pytest.raises(InputError, match="was edited"):
            empty_home.report(out)
        assert out.read_bytes() == edited


def test_a_report_replaces_only_a_report(empty_home, tmp_path):
    write(tmp_path, {"index.html": (page := "<!doctype html><title>Mine</title>")})
    with pytest.raises(InputError, match="is not a report"):
        empty_home.report(tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == page
    assert empty_home.report(tmp_path / "report.html") == empty_home.report(tmp_path / "report.html")


@pytest.mark.slow
def test_exporting_a_checkpoint_leaves_the_folders_beside_it(empty_home, small_model, tmp_path):
    write(tmp_path, {"served.partial/notes.md": "mine"})
    empty_home.checkpoints_export(small_model, tmp_path / "served", precision="fp8")
    assert (tmp_path / "served.partial/notes.md").read_text() == "mine" and (tmp_path / "served/config.json").is_file()
    assert {path.name for path in tmp_path.iterdir()} == {"served", "served.partial"}
