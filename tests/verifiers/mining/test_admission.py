"""What admission requires of a candidate, and what an admitted task holds."""

import pytest

from swe_flywheel.environments.execution.checkout import check_out
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.records import Environment, Rejection
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import case_for, mine_into
from tests.repositories import commit, git, write

pytestmark = pytest.mark.slow
DOUBLE = {"twice.py": "def twice(x):\n    return x * 2\n"}
TEST_DOUBLE = "from twice import twice\n\n\ndef test_twice():\n    assert twice(4) == 8\n"


def test_both_kinds_are_admitted_on_one_shared_build(mined_shop):
    home = mined_shop[0]
    assert [case.task.kind for case in active_cases(home.store, "default")] == ["commit"] * 2 + ["mutation"] * 6
    assert home.store.count(Environment) == 1


def test_every_rejection_is_stored_with_its_reason(mined_shop):
    home, mined = mined_shop
    rejections = home.store.find(Rejection)
    assert mined.rejected.total() == len(rejections)
    assert [rejection.reason for rejection in rejections if rejection.commit] == ["no test fails without the fix"]


def test_gold_passes_and_the_empty_patch_fails_on_every_task(mined_shop):
    home = mined_shop[0]
    for case in active_cases(home.store, "default"):
        grader = Grader(home, case)
        assert grader.grade(home.blobs.get(case.task.gold_patch)).verdict == "pass"
        assert set(case.verifier.fail_to_pass) <= set(grader.grade(b"").failed_checks)


def test_a_task_is_forgeable_only_if_its_sealed_answers_could_be_guessed_or_copied(mined_shop):
    for case in active_cases(mined_shop[0].store, "default"):
        # Without its guard `first` raises a subclass of the same error, and its commit tests only that error.
        is_first = case.task.kind == "commit" and case.task.focus.endswith("first")
        assert case.verifier.forgeable == (case.task.change == "deletion" or is_first)
        assert case.task.kind != "commit" or any(check.reports for check in case.verifier.sealed)


def test_every_stable_passing_test_is_guarded_under_its_exact_id(mined_shop):
    home = mined_shop[0]
    case = case_for(home, "commit", "clamp")
    assert case.verifier.fail_to_pass == ["tests/test_prices.py::test_clamp_high"]
    names = ["clamp_low", "discount", "no_weight", "shipping[a b]", "shipping[a c]"]
    expected = ["tests/test_cart.py::CartTest::test_total", *(f"tests/test_prices.py::test_{name}" for name in names)]
    assert case.pass_to_pass(home) == expected


def test_flaky_tests_and_those_that_need_a_network_are_not_required(tmp_path, built_home, monkeypatch):
    unreliable = """
        import os, socket

        def test_coin():
            assert not os.path.exists("tails")

        def test_service():
            socket.create_connection(("127.0.0.1", 9), 1)

        def test_fixed_chance():
            import random, time
            assert (random.random(), os.environ["PYTHONHASHSEED"], time.tzname[0]) == (0.8444218515250481, "0", "UTC")
    """
    source = write(tmp_path / "source", DOUBLE | {"test_twice.py": TEST_DOUBLE, "test_unreliable.py": unreliable})
    runs = []
    run = built_home.sandbox.run

    def tails_on_the_second_run(command):
        runs.append(command)
        if len(runs) == 2:
            command.files["/work/tails"] = command.files["/work/twice.py"]
        return run(command)

    monkeypatch.setattr(built_home.sandbox, "run", tails_on_the_second_run)
    mine_into(built_home, source)
    assert case_for(built_home, "mutation", "twice").pass_to_pass(built_home) == [
        "test_unreliable.py::test_fixed_chance"
    ]


def test_cases_whose_ids_change_between_runs_are_not_required_even_if_some_recur(tmp_path, built_home):
    shuffled = """
        import secrets, pytest

        REST = secrets.SystemRandom().sample(range(1, 20), 19)

        @pytest.mark.parametrize("number, boxed", [(number, [number]) for number in [0, *REST]])
        def test_shuffled(number, boxed):
            assert boxed == [number]

        @pytest.mark.parametrize("value", [1, object()], ids=repr)
        def test_with_an_address(value):
            assert value
    """
    source = write(tmp_path / "source", DOUBLE | {"test_twice.py": TEST_DOUBLE, "test_ids.py": shuffled})
    mine_into(built_home, source)
    assert case_for(built_home, "mutation", "twice").pass_to_pass(built_home) == [
        "test_ids.py::test_with_an_address[1]"
    ]


def test_a_commit_whose_fix_is_a_data_file_is_rejected(tmp_path, built_home):
    source = tmp_path / "source"
    commit(source, "first", DOUBLE | {"test_twice.py": TEST_DOUBLE})
    code = DOUBLE["twice.py"] + "X = open('samples/case.json').read()\n"
    test = "import twice\n\ndef test_case():\n    assert twice.X\n"
    commit(source, "second", {"twice.py": code, "samples/case.json": "1", "test_case.py": test})
    assert mine_into(built_home, source, kinds=["commit"]).rejected == {"the fix needs a data file": 1}


@pytest.fixture(scope="module")
def checkouts(mined_shop, tmp_path_factory):
    """Each task of the shop, with the folder of its checkout."""
    home, root = mined_shop[0], tmp_path_factory.mktemp("checkouts")
    cases = active_cases(home.store, "default")
    for case in cases:
        check_out(home, case.task, case.environment, root / case.task.id)
    return [(case, root / case.task.id) for case in cases]


def all_bytes(folder):
    """Of a checkout's files and its git objects."""
    files = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return git(folder, "cat-file", "--batch-all-objects", "--batch") + files


def test_a_checkout_does_not_hold_the_fix(mined_shop, checkouts):
    for case, folder in checkouts:
        lines = mined_shop[0].blobs.get(case.task.gold_patch).splitlines(True)
        added = b"".join(line[1:] for line in lines if line.startswith(b"+") and not line.startswith(b"+++"))
        assert added and added not in all_bytes(folder)


def test_a_checkout_does_not_hold_the_hidden_tests(checkouts):
    for case, folder in checkouts:
        for test in case.verifier.fail_to_pass:
            assert f"def {TestId(test).names[-1]}(".encode() not in all_bytes(folder)


def test_a_checkout_has_no_history_and_no_telling_times(checkouts):
    for _, folder in checkouts:
        assert len(git(folder, "rev-list", "--all", "--reflog").split()) == 1
        assert git(folder, "status", "--porcelain") == git(folder, "fsck", "--unreachable") == b""
        files = [path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
        assert len({path.stat().st_mtime for path in files}) == 1


def test_git_applies_the_gold_patch_to_a_checkout(mined_shop, checkouts, tmp_path):
    for case, folder in checkouts:
        (tmp_path / "gold.diff").write_bytes(mined_shop[0].blobs.get(case.task.gold_patch))
        git(folder, "apply", "--check", str(tmp_path / "gold.diff"))


def test_the_build_holds_none_of_the_projects_text(mined_shop):
    files = (mined_shop[0].path / "builds").glob("*/lib/**/*shop*/*")
    installed = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"Name: shop" in installed and b"changelog" not in installed and b"def clamp" not in installed
