"""Our own trouble, chance and the passing of time are never a reward."""

import itertools
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from swe_flywheel.environments.builds import builder
from swe_flywheel.environments.builds.builder import BuildError, installed_folder
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import CheckResult, Grade, Rollout
from tests.helpers import open_home, patch_of
from tests.initials import GUARD, RIGHT, SOURCE, TARGET, WRONG, Mined

pytestmark = pytest.mark.slow

SERIAL = itertools.count()
ELSEWHERE = """
    import pathlib, subprocess, time

    import pytest

    def world(name):
        return pathlib.Path(WORLD, name).read_text()

    def test_outcome():
        assert world("guard") == "as mined"

    @pytest.mark.parametrize("place", [world("id")])
    def test_id(place):
        assert place

    def test_hiccup():
        assert not pathlib.Path("hiccup").exists()

    def test_race():
        subprocess.Popen(["true"]).wait()
        assert not pathlib.Path("lost").exists()

    def test_quick_enough():
        began = time.perf_counter()
        assert time.perf_counter() - began < 0.9

    def test_stamps_are_in_order():
        assert time.time() <= time.time()

    def test_much_memory():
        assert len(b"x" * (150 << 20))
"""
COINS = "import os\n" + "".join(
    f"\ndef test_coin{number}():\n    assert os.urandom(1)[0] % 4\n" for number in range(40)
)
ONE_COIN = "import secrets\n\ndef test_coin():\n    assert secrets.randbelow(4)\n"


def unseen(edit):
    """Add a unique line to an edit, so that its tree has no stored result."""
    return edit, {SOURCE: ("", f"SERIAL = {next(SERIAL)}\n")}


@pytest.fixture(scope="module")
def world():
    """A folder that the sandbox shows. Not under /tmp, which a warm run covers with its own."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def mined(tmp_path_factory, world):
    folder = tmp_path_factory.mktemp("confirmation")
    for name in ("guard", "id", "target"):
        (world / name).write_text("as mined")
    files = {"tests/test_world.py": ELSEWHERE.replace("WORLD", repr(str(world))), "tests/test_digit.py": GUARD}
    files |= {"tests/test_coins.py": COINS, "tests/test_one_coin.py": ONE_COIN}
    target = f"{TARGET}    assert open({str(world / 'target')!r}).read() == 'as mined'\n"
    return Mined(folder, files, target, sandbox={"backend": "native", "tools": [str(world)]})


@pytest.fixture
def change(world):
    """Alters what the tests see of the machine, until the test ends."""
    yield lambda name: (world / name).write_text("otherwise")
    for path in world.iterdir():
        path.write_text("as mined")


def test_flaky_tests_and_those_that_assert_on_elapsed_time_are_not_required(mined):
    names = {TestId(test).in_file for test in mined.guards}
    steady = {"test_outcome", "test_id[as mined]", "test_hiccup", "test_stamps_are_in_order", "test_much_memory"}
    assert names == steady | {"test_race", "test_plain", "test_digit"}


def test_luck_that_is_drawn_on_import_fails_no_right_patch(tmp_path):
    draws = "import os\nDRAWS = os.urandom(40)\n" + COINS.replace("os.urandom(1)[0]", "DRAWS[N]")
    draws = re.sub(r"coin(\d+)(\(\):\n.*)N", r"coin\1\2 \1", draws)
    mined = Mined(tmp_path, {"tests/test_draws.py": draws})
    assert len(mined.guards) < 9, "some 17 of the 40 get through three runs"
    assert mined.verdict(RIGHT) == "pass"


def test_damage_that_only_the_patch_meets_is_mended_too(mined):
    edit = {SOURCE: ("", "import pygments.lexers.ada\n")}
    next(installed_folder(mined.home, mined.case.environment).glob("lib/*/*/pygments/lexers/ada.py")).unlink()
    assert mined.verdict(RIGHT, edit) == "pass"


def test_flaky_tests_that_a_stored_task_requires_fail_no_right_patch(mined):
    coins = tuple(f"tests/test_coins.py::test_coin{number}" for number in range(40))
    grader = Grader(mined.home, mined.case.but(verifier=mined.case.verifier.but(added=coins)))
    verdicts = [grader.grade(patch_of(grader.start, *unseen(edit))).verdict for edit in (RIGHT, WRONG)]
    assert verdicts == ["pass", "fail"]


def test_a_task_keeps_the_tools_and_caps_that_it_was_mined_with(mined):
    elsewhere = open_home(mined.home.path, sandbox={"backend": "native", "memory_mb": 100})
    assert [mined.verdict(*unseen(edit), home=elsewhere) for edit in (RIGHT, WRONG)] == ["pass", "fail"]


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("what", ["guard", "id"])
def test_a_guard_that_gold_no_longer_passes_is_not_held_against_a_patch(mined, change, what, quick):
    change(what)
    assert mined.verdict(*unseen(RIGHT), quick=quick) == "pass"
    result = mined.grade(*unseen(WRONG), quick=quick)
    assert result["verdict"] == "fail" and "test_digit" in result["reasons"][0] and "test_world" not in str(result)


def test_a_target_that_gold_no_longer_passes_is_an_error_that_is_not_stored(mined, world, change):
    edits, stored = unseen(RIGHT), mined.home.store.count(CheckResult)
    change("target")
    result = mined.grade(*edits)
    assert result["verdict"] == "error" and "gold fails here too" in result["reasons"][0]
    assert mined.home.store.count(CheckResult) == stored
    (world / "target").write_text("as mined")
    assert mined.verdict(*edits) == "pass"


@pytest.mark.parametrize(
    ("trouble", "unlucky_runs", "expected"),
    [("hiccup", {1}, "pass"), ("hiccup", {1, 3}, "fail"), ("lost", {1, 2}, "pass")],
)
def test_a_failure_counts_only_if_it_comes_again(mined, monkeypatch, trouble, unlucky_runs, expected):
    grader = Grader(mined.home, mined.case, fast=False)
    sandbox, runs = type(mined.home.sandbox), itertools.count(1)
    run = sandbox.run

    def with_hiccups(self, command):
        is_patch = b"SERIAL" in command.files[f"/work/{SOURCE}"].data and "/work/tests/test_digit.py" in command.files
        is_observed = b'"observe"' in command.files["/flywheel/request.json"].data
        if is_patch and not is_observed and next(runs) in unlucky_runs:
            command.files[f"/work/{trouble}"] = File(b"")
        return run(self, command)

    monkeypatch.setattr(sandbox, "run", with_hiccups)
    assert grader.grade(patch_of(grader.start, *unseen(RIGHT))).verdict == expected
    assert not any(result.reasons for result in grader.new_results()), "what may be chance is not stored"


def remove_a_dependency(folder):
    shutil.rmtree(next(folder.glob("lib/*/site-packages/iniconfig")))


def spoil_bytecode(folder):
    path = next(folder.glob("lib/*/site-packages/pluggy/__pycache__/_hooks*.pyc"))
    path.write_bytes(path.read_bytes()[:16].ljust(path.stat().st_size, b"\xff"))


@pytest.mark.parametrize(
    "damage", [remove_a_dependency, spoil_bytecode, lambda folder: (folder / "bin/python").unlink()]
)
def test_a_damaged_build_is_mended_before_any_verdict(mined, damage):
    damage(installed_folder(mined.home, mined.case.environment))
    cold = open_home(mined.home.path, grading={"fast": False})
    assert mined.verdict(*unseen(RIGHT), home=cold) == "pass"
    assert [mined.verdict(*unseen(edit)) for edit in (RIGHT, WRONG)] == ["pass", "fail"]


def test_a_damaged_build_that_cannot_be_mended_is_an_error(mined, monkeypatch):
    def offline(*_):
        raise BuildError("the build failed: no index answers")

    edits, cold = unseen(RIGHT), open_home(mined.home.path, grading={"fast": False})
    remove_a_dependency(installed_folder(mined.home, mined.case.environment))
    with monkeypatch.context() as patch:
        patch.setattr(builder, "_run_build", offline)
        assert mined.grade(*edits, home=cold)["reasons"] == ["the build failed: no index answers"]
    assert mined.verdict(*edits, home=cold) == "pass"


def test_the_audit_grades_again_what_an_earlier_grader_failed(mined):
    home, task = mined.home, mined.case.task.id
    patch = home.blobs.put(patch_of(Grader(home, mined.case).start, RIGHT))
    home.store.add(
        Rollout(id="old", task=task, patch=patch, origin="prediction", author="a model", statement_version=1),
        Grade(id="old@1/fail", version=1, verdict="fail", task=task, rollout="old"),
    )
    (history,) = audit(open_home(home.path, audit={"inputs": 20, "near_misses": 1}), on_threads, [mined.case])
    assert history.grades["old"].verdict == "pass" and not history.ungraded()
