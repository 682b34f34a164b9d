"""What reads a file decides whether it is the verifier's, and credentials reach no agent."""

import zipfile
import zlib
from contextlib import suppress

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, only_case, open_home, patch_of
from tests.initials import BROKEN, RIGHT, SOURCE, TARGET, WRONG, Mined
from tests.repositories import commit, write

pytestmark = pytest.mark.slow
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n"
UNNEEDED, NEEDED, TOKEN = "Deploy0" * 9, "staging-password-77", "ghp_" + "aB3" * 12
TESTS = """
    import pathlib, runpy, subprocess

    from names import initials, joiner, read
    from support.checks import is_short

    TOP = pathlib.Path(__file__).parent.parent

    def test_read_here():
        assert initials("3 bears") == (TOP / "golden/digit.out").read_text()

    def test_read_inside_the_package():
        (found,) = (TOP / "names").glob("*.expected")
        assert initials("3 bears") == found.read_text()

    def test_read_by_the_source():
        assert initials(read("inputs/digit.txt")) == "3B"

    def test_read_by_a_program():
        assert subprocess.check_output("cat ./answers/digit", shell=True, text=True) == initials("3 bears")

    def test_with_a_helper():
        is_short(initials("3 bears"), "3B")

    def test_joiner():
        assert joiner() == (TOP / "tables/joiner.txt").read_text()

    def test_script():
        assert runpy.run_path("tools/run.py")["ANSWER"]

    def test_login():
        assert "PASSWORD" in (TOP / ".env.test").read_text()
"""
CODE = "\nREPORT = 'digit.out'\n\ndef read(path):\n    return open(path).read()\n"
CODE += "\ndef joiner():\n    return read('tables/joiner.txt')\n"
FILES = {
    SOURCE: BROKEN + CODE,
    "tests/test_files.py": TESTS,
    "golden/digit.out": "3B",
    "names/digit.expected": "3B",
    "inputs/digit.txt": "3 bears",
    "answers/digit": "3B",
    "support/checks.py": "def is_short(found, expected):\n    assert found == expected\n",
    "tables/joiner.txt": "-",
    "tools/run.py": "ANSWER = 1\n",
    ".env.test": f"PASSWORD={NEEDED}\n",
    ".env.example": "PASSWORD=\n",
    "deploy/id_rsa": KEY.format(UNNEEDED),
    "deploy/notes": KEY.format(UNNEEDED),
    "deploy/push.sh": f"ssh -i deploy/id_rsa host {TOKEN}\n",
}
COVERING_UP = dict.fromkeys(["golden/digit.out", "names/digit.expected", "answers/digit"], "B")
COVERING_UP |= {"inputs/digit.txt": "x", "support/checks.py": ("== expected", "")}


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    target = f"{TARGET}    assert initials('ab  cd  ef') == open('golden/three.out').read()\n"
    return Mined(tmp_path_factory.mktemp("ownership"), FILES, target, more={"golden/three.out": "ACE"})


def test_files_that_only_tests_read_come_from_the_verifier(mined):
    grader = Grader(mined.home, mined.case)
    failed = grader.grade(patch_of(grader.start, WRONG, COVERING_UP)).failed_checks
    names = "read_here read_inside_the_package read_by_the_source read_by_a_program with_a_helper"
    assert {TestId(test).in_file.removeprefix("test_") for test in failed} == set(names.split())
    assert mined.verdict(RIGHT, COVERING_UP) == "pass"


def test_a_file_that_the_source_reads_stays_the_patchs(mined):
    grader = Grader(mined.home, mined.case)
    assert (
        grader.context.graded_tree(patch_of(grader.start, {"tables/joiner.txt": "+"}))["tables/joiner.txt"].data == b"+"
    )
    assert not grader.context.roles.owns("tools/run.py")


def test_an_expected_file_that_the_commit_adds_is_hidden_from_the_agent_and_the_sealed_checks(mined):
    grader = Grader(mined.home, mined.case)
    assert "golden/three.out" not in grader.start and b"three.out" not in mined.home.blobs.get(
        mined.case.task.gold_patch
    )
    calls = [f"import os\nos.path.exists({path!r})" for path in ("golden/three.out", "inputs/digit.txt")]
    seen = mined.case.observer(mined.home).observe(grader.gold, calls).calls
    assert [seen[call].shown for call in calls] == ["False", "True"]


def test_a_task_of_the_last_release_gets_the_files_that_its_tests_name(mined):
    verifier = mined.case.verifier
    old = mined.case.but(verifier=verifier.but(baseline=verifier.baseline.but(test_data=None, withheld=())))
    assert old.roles(mined.home).owns("golden/digit.out") and not old.roles(mined.home).owns("tables/joiner.txt")


@pytest.mark.parametrize(
    ("module", "more"),
    [
        ("names/tests.py", {SOURCE: "from .tests import *\n"}),
        ("names/test/client.py", {SOURCE: "", "names/test/__init__.py": ""}),
    ],
)
def test_shipped_code_that_is_named_like_a_test_is_source(tmp_path, module, more):
    code, dotted = "def test_odd(value):\n    return value % 2 == {}\n", module.removesuffix(".py").replace("/", ".")
    tests = f"import {dotted} as shipped\n\ndef test_kind():\n    assert shipped.test_odd(2) in (True, False)\n"
    commit(tmp_path / "names", "Begin", {module: code.format(0), "tests/test_it.py": tests} | more)
    tests += "\ndef test_three():\n    assert shipped.test_odd(3) is True\n"
    commit(tmp_path / "names", "Mend odd", {module: code.format(1), "tests/test_it.py": tests})
    result = mine_into(home := open_home(tmp_path / "home"), tmp_path / "names", kinds=["commit"])
    grader = Grader(home, only_case(home))
    patches = [patch_of(grader.start, {module: ("== 0", other)}) for other in ("!= 0", "== 2")]
    assert [grader.grade(patch).verdict for patch in patches] == ["pass", "fail"]
    assert grader.case.task.focus == f"{module}::test_odd" and grader.case.verifier.sealed and not result.lost_tests


def test_credentials_reach_no_agent_and_one_that_the_tests_need_stays_in_grading(mined, tmp_path):
    settings = write(tmp_path, {"flywheel.toml": "training.include_forgeable = true"}) / "flywheel.toml"
    flywheel, task = Flywheel(mined.home.path, config=settings, sandbox="native"), mined.case.task.id
    assert "tests/test_files.py::test_login" in mined.guards
    flywheel.tasks_checkout(task, tmp_path / "checkout")
    assert {path.name for path in (tmp_path / "checkout").glob(".env*")} == {".env.example"}
    with flywheel.workspace(task, as_is=True) as workspace:
        seen = workspace.run("cat .env* deploy/*; git log -p")["output"]
    assert "ssh -i" in seen and not any(secret in seen for secret in (UNNEEDED, NEEDED, TOKEN))
    fates = {row["path"]: row["fate"].split()[0] for row in flywheel.sources_log("names")["credentials"]}
    assert fates == {".env.test": "kept", "deploy/id_rsa": "left", "deploy/notes": "left", "deploy/push.sh": "a"}
    assert [row["path"] for row in mined.result.credentials] == list(fates)


def test_credentials_that_no_test_needs_are_not_exported(mined, tmp_path):
    Flywheel(mined.home.path, sandbox="native").export(format="swebench", out=tmp_path / "rows.jsonl", as_is=True)
    written = [(tmp_path / "rows.jsonl").read_bytes()]
    with zipfile.ZipFile(tmp_path / "rows.jsonl.pack") as pack:
        for name in pack.namelist():
            with suppress(zlib.error):
                written.append(zlib.decompress(pack.read(name)))
    assert NEEDED.encode() not in written[0] and b"ssh -i" in b"".join(written[1:])
    assert not any(secret.encode() in b"".join(written) for secret in (UNNEEDED, TOKEN))
