import datasets
import pytest

from swe_flywheel.environments.builds.builder import BuildError
from swe_flywheel.environments.execution.checkout import check_out
from swe_flywheel.environments.records import Environment, Rejection, Source
from swe_flywheel.environments.sets.quality_gate import GateFailed
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.task_views import publish_set
from tests import repositories
from tests.helpers import case_for, mine_into, open_home
from tests.repositories import git, write

DOUBLE = {"twice.py": "def twice(x):\n    return x * 2\n"}
TEST_DOUBLE = "from twice import twice\n\n\ndef test_twice():\n    assert twice(4) == 8\n"


def test_both_kinds_are_admitted_on_one_shared_build(mined_shop):
    home, mined = mined_shop
    assert [case.task.kind for case in active_cases(home.store, "default")] == ["commit"] * 2 + ["mutation"] * 6
    assert home.store.count(Environment) == 1
    rejections = home.store.find(Rejection)
    assert sum(mined.rejected.values()) == len(rejections)
    assert [one.reason for one in rejections if one.commit] == ["no test fails without the fix"]


def test_gold_passes_and_the_empty_patch_fails_on_every_task(mined_shop):
    home = mined_shop[0]
    for case in active_cases(home.store, "default"):
        grader = Grader(home, case)
        assert grader.grade(home.blobs.get(case.task.gold_patch)).verdict == "pass"
        assert set(case.verifier.fail_to_pass) <= set(grader.grade(b"").failed_checks)
        # Without its guard `first` raises a subclass of the same error, which no sealed check tells apart.
        assert bool(case.verifier.sealed) == (not case.verifier.forgeable) == (case.task.change != "deletion")
        assert LeakDetector(grader.start, grader.gold).kept(case.verifier.statement)


def test_every_stable_passing_test_is_guarded_under_its_exact_id(mined_shop):
    home = mined_shop[0]
    case = case_for(home, "commit", "clamp")
    assert case.verifier.fail_to_pass == ["tests/test_prices.py::test_clamp_high"]
    names = ["clamp_low", "discount", "no_weight", "shipping[a b]", "shipping[a c]"]
    expected = ["tests/test_cart.py::CartTest::test_total", *(f"tests/test_prices.py::test_{name}" for name in names)]
    assert case.pass_to_pass(home) == expected


def test_a_statement_gives_the_symptom_and_the_interface(mined_shop):
    fix = case_for(mined_shop[0], "commit", "clamp").verifier.statement
    assert fix.startswith("Keep clamp below its upper bound\n") and "gives 15, but should give 10" in fix
    assert "value > high" not in fix and "Signed-off" not in fix and "test_clamp_high" not in fix
    feature = case_for(mined_shop[0], "commit", "Cart.first").verifier.statement
    assert "`Cart.first()` in `src/shop/cart.py`" in feature and "'cart is empty'" in feature


def test_a_checkout_holds_neither_the_fix_nor_the_hidden_tests(mined_shop, tmp_path):
    home = mined_shop[0]
    installed = b"".join(
        path.read_bytes() for path in (home.path / "builds").glob("*/lib/**/*shop*/*") if path.is_file()
    )
    assert b"Name: shop" in installed and b"changelog" not in installed and b"def clamp" not in installed
    for case in active_cases(home.store, "default"):
        folder = tmp_path / case.task.id
        check_out(home, case.task, case.environment, folder)
        assert len(git(folder, "rev-list", "--all", "--reflog").split()) == 1
        assert git(folder, "status", "--porcelain") == git(folder, "fsck", "--unreachable") == b""
        files = [path for path in folder.rglob("*") if path.is_file()]
        everything = git(folder, "cat-file", "--batch-all-objects", "--batch") + b"".join(
            map(type(folder).read_bytes, files)
        )
        patch = home.blobs.get(case.task.gold_patch)
        added = b"".join(line[1:] for line in patch.splitlines(True) if line.startswith(b"+") and line[:3] != b"+++")
        assert added and added not in everything
        for test in case.verifier.fail_to_pass:
            assert f"def {test.rpartition('::')[2].partition('[')[0]}(".encode() not in everything
        assert len({path.stat().st_mtime for path in files if ".git" not in path.parts}) == 1
        (tmp_path / "gold.diff").write_bytes(patch)
        git(folder, "apply", str(tmp_path / "gold.diff"))


def test_mining_again_runs_nothing_and_gives_the_same_tasks(home, mined_shop, shop_repository, monkeypatch):
    monkeypatch.setattr(home.sandbox, "run", lambda command: pytest.fail("a sandbox was started"))
    assert mine_into(home, shop_repository) == mined_shop[1]


def test_a_git_url_gives_the_same_ids_in_another_home(tmp_path, mined_shop, shop_repository):
    mined = mine_into(open_home(tmp_path, workers=1), shop_repository.as_uri(), limit=3)
    assert mined.tasks == mined_shop[1].tasks[:3]


def test_a_set_is_published_and_a_leak_blocks_it(home, tmp_path):
    published = datasets.load_dataset(str(publish_set(home, "default")), cache_dir=str(tmp_path / "cache"))
    cases = active_cases(home.store, "default")
    assert {(row["instance_id"], split) for split in published for row in published[split]} == {
        (case.task.id, case.task.split) for case in cases
    }
    verifier = case_for(home, "commit", "clamp").verifier
    home.store.add(verifier.but(id="leaky", version=2, statement="Add `if value > high:` to it."))
    with pytest.raises(GateFailed, match=f"statement leaks the fix: {verifier.task}"):
        publish_set(home, "default")
    assert "leaky" in published["train"].column_names and list((home.path / "datasets/default/data").iterdir())


def test_flaky_tests_and_those_that_need_a_network_are_not_required(tmp_path, monkeypatch):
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
    home, runs = open_home(tmp_path / "home"), []
    run = home.sandbox.run

    def tails_on_the_third_run(command):
        runs.append(command)
        if len(runs) == 3:
            command.files["/work/tails"] = command.files["/work/twice.py"]
        return run(command)

    monkeypatch.setattr(home.sandbox, "run", tails_on_the_third_run)
    mine_into(home, source)
    assert case_for(home, "mutation", "twice").pass_to_pass(home) == ["test_unreliable.py::test_fixed_chance"]


def test_cases_whose_ids_change_between_runs_are_not_required_even_if_some_recur(tmp_path):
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
    mine_into(home := open_home(tmp_path / "home"), source)
    assert case_for(home, "mutation", "twice").pass_to_pass(home) == ["test_ids.py::test_with_an_address[1]"]


def test_a_source_that_cannot_be_built_does_not_stop_the_others(tmp_path):
    files = DOUBLE | {"test_twice.py": TEST_DOUBLE}
    broken = write(tmp_path / "broken", files | {"setup.py": "raise RuntimeError('no compiler for you')"})
    home = open_home(tmp_path / "home")
    with pytest.raises(BuildError, match="the build failed: RuntimeError: no compiler for you"):
        mine_into(home, broken)
    mined = mine_into(home, broken, write(tmp_path / "sound", files))
    assert len(mined.tasks) == 1 and list(mined.failed_sources) == [str(broken)]
    assert [source.split for source in home.store.find(Source)] != ["by function"]


def test_tests_that_all_fail_are_an_error_that_names_the_cause(tmp_path):
    source = write(tmp_path / "source", DOUBLE | {"test_twice.py": "import no_such_module\n"})
    with pytest.raises(FlywheelError, match=r"no test passes with gold: .*no_such_module"):
        mine_into(open_home(tmp_path / "home"), source)


def test_files_that_the_build_generates_reach_every_workspace(tmp_path):
    setup = "open('built_version.py', 'w').write('V = 2')\nimport setuptools\nsetuptools.setup(name='x', py_modules=[])"
    files = {
        "setup.py": setup,
        "twice.py": "from built_version import V\n\n\ndef twice(x):\n    return x * V\n",
        "test_twice.py": TEST_DOUBLE,
    }
    home = open_home(tmp_path / "home")
    mine_into(home, write(tmp_path / "source", files))
    case = case_for(home, "mutation", "twice")
    check_out(home, case.task, case.environment, tmp_path / "checkout")
    assert (tmp_path / "checkout/built_version.py").read_text() == "V = 2"


def test_a_release_that_pytest_itself_uses_is_loaded_from_the_workspace(tmp_path):
    home = open_home(tmp_path)
    assert len(mine_into(home, "pypi:iniconfig==2.3.0", limit=1).tasks) == 1
    assert not list((home.path / "builds").glob("*/lib/*/site-packages/iniconfig"))


def test_a_single_source_is_split_by_function_and_marked_leaky(tmp_path):
    home = open_home(tmp_path / "home")
    mine_into(home, repositories.arithmetic(tmp_path / "sums", 5))
    tasks = [case.task for case in active_cases(home.store, "default")]
    assert all(task.leaky for task in tasks) and len({task.split for task in tasks}) > 1


def test_a_commit_whose_fix_is_a_data_file_is_rejected(tmp_path):
    source = tmp_path / "source"
    repositories.commit(source, "first", DOUBLE | {"test_twice.py": TEST_DOUBLE})
    test, code = "import twice\n\ndef test_case():\n    assert twice.X\n", "X = open('samples/case.json').read()\n"
    files = {"twice.py": DOUBLE["twice.py"] + code, "samples/case.json": "1", "test_case.py": test}
    repositories.commit(source, "second", files)
    assert mine_into(open_home(tmp_path / "home"), source, kinds=["commit"]).rejected == {
        "the fix needs a data file": 1
    }
