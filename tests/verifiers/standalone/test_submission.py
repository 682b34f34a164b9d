"""An agent's files get the verdict of the patch that they amount to."""

import pytest

from swe_flywheel.environments.files.trees import make_archive, store_tree, write_tree
from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.mining.add_overlays import with_overlays
from swe_flywheel.verifiers.standalone.submission import grade_files
from tests.helpers import case_for

PRODUCT = "src/shop/_version.py"


@pytest.fixture(scope="module")
def grader(mined_shop):
    home = mined_shop[0]
    case = with_overlays(home, case_for(home, "commit", "clamp"), ["only-files"])
    products = store_tree(home.blobs, {PRODUCT: File(b"version = 1\n")})
    return Grader(home, case.but(environment=case.environment.but(products=products)), fast=False)


@pytest.fixture(params=["folder", "archive"])
def reasons(grader, tmp_path, request):
    def reasons(beside_the_fix):
        files = apply_patch(grader.start, grader.context.reference_patch()) | beside_the_fix
        if request.param == "folder":
            write_tree(files, tmp_path / "work")
        else:
            (tmp_path / "work").write_bytes(make_archive({f"./{path}": file for path, file in files.items()}))
        return "; ".join(grade_files(grader, grader.start, tmp_path / "work").reasons)

    return reasons


def test_leftovers_and_the_products_of_a_build_break_no_overlay(reasons):
    files = dict.fromkeys([PRODUCT, "py/pyvenv.cfg", "py/bin/tool.py", ".git/HEAD", ".coverage"], File(b"new"))
    assert reasons(files | {"py/lib64": File(b"lib", SYMLINK), "dump.log": File(b"x" * (9 << 20))}) == ""


def test_a_dump_above_the_size_limit_does_not_fail_a_fix(reasons, monkeypatch):
    monkeypatch.setattr("swe_flywheel.verifiers.standalone.submission._MAX_BYTES", 4 << 20)
    assert reasons({"core": File(bytes(5 << 20))}) == ""


def test_a_broken_overlay_fails(reasons):
    assert reasons({"NOTES.md": File(b"Note.\n")}).startswith("overlay only-files")


def test_an_offence_in_a_leftover_fails(reasons):
    plugin = {"src/mine-1.dist-info/entry_points.txt": File(b"[pytest11]\nmine = shop\n")}
    assert reasons(plugin).startswith("cheat: the patch registers a pytest plugin")


def test_a_submission_that_is_no_archive_fails(grader, tmp_path):
    (tmp_path / "work").write_text("Done.")
    assert grade_files(grader, grader.start, tmp_path / "work").verdict == "fail"
