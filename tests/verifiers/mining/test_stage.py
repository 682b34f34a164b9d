"""Mining whole sources: again, in another home, and when they cannot be built."""

import datasets
import pytest

from swe_flywheel.environments.builds.builder import BuildError
from swe_flywheel.environments.execution.checkout import check_out
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.sets.quality_gate import QualityGateFailed
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.task_views import publish_set
from tests.helpers import case_for, mine_into, open_home
from tests.repositories import arithmetic, one_fix, write

pytestmark = pytest.mark.slow
DOUBLE = {"twice.py": "def twice(x):\n    return x * 2\n"}
TEST_DOUBLE = "from twice import twice\n\n\ndef test_twice():\n    assert twice(4) == 8\n"


def test_mining_again_runs_nothing_and_gives_the_same_tasks(home, mined_shop, shop_repository, monkeypatch):
    monkeypatch.setattr(home.sandbox, "run", lambda command: pytest.fail("a sandbox was started"))
    assert mine_into(home, shop_repository) == mined_shop[1]


def test_a_git_url_gives_the_same_ids_in_another_home(tmp_path, mined_shop, shop_repository):
    mined = mine_into(open_home(tmp_path, workers=1), shop_repository.as_uri(), limit=3)
    assert mined.tasks == mined_shop[1].tasks[:3]


def test_a_set_is_published_as_a_dataset(home, tmp_path):
    published = datasets.load_dataset(str(publish_set(home, "default")), cache_dir=str(tmp_path / "cache"))
    rows = {(row["instance_id"], split) for split in published for row in published[split]}
    assert rows == {(case.task.id, case.task.split) for case in active_cases(home.store, "default")}
    assert "leaky" in published["train"].column_names


def test_a_leak_blocks_publishing_and_leaves_the_earlier_dataset(home):
    folder = publish_set(home, "default")
    verifier = case_for(home, "commit", "clamp").verifier
    home.store.add(verifier.but(id="leaky", version=2, statement="Add `if value > high:` to it."))
    with pytest.raises(QualityGateFailed, match=f"statement leaks the fix: {verifier.task}"):
        publish_set(home, "default")
    assert list((folder / "data").iterdir())


def test_a_source_that_cannot_be_built_does_not_stop_the_others(tmp_path, built_home):
    files = DOUBLE | {"test_twice.py": TEST_DOUBLE}
    broken = write(tmp_path / "broken", files | {"setup.py": "raise RuntimeError('no compiler for you')"})
    with pytest.raises(BuildError, match="the build failed: RuntimeError: no compiler for you"):
        mine_into(built_home, broken)
    mined = mine_into(built_home, broken, write(tmp_path / "sound", files))
    assert len(mined.tasks) == 1 and list(mined.failed_sources) == [str(broken)]
    assert [source.split for source in built_home.store.find(Source)] != ["by function"]


def test_tests_that_all_fail_are_an_error_that_names_the_cause(tmp_path, built_home):
    source = write(tmp_path / "source", DOUBLE | {"test_twice.py": "import no_such_module\n"})
    with pytest.raises(FlywheelError, match=r"no test passes with gold: .*no_such_module"):
        mine_into(built_home, source)


def test_a_stored_rejection_is_understood_by_its_reason(tmp_path):
    source = one_fix(tmp_path / "source", {"setup.py": "raise RuntimeError('no compiler for you')"})
    home = open_home(tmp_path / "home")
    for _ in range(2):  # The second time, the rejection is read from the store.
        with pytest.raises(BuildError, match="the build failed: RuntimeError: no compiler for you"):
            mine_into(home, source, kinds=["commit"])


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


def test_a_single_source_is_split_by_function_and_marked_leaky(tmp_path, built_home):
    mine_into(built_home, arithmetic(tmp_path / "sums", 5))
    tasks = [case.task for case in active_cases(built_home.store, "default")]
    assert all(task.leaky for task in tasks) and len({task.split for task in tasks}) > 1
