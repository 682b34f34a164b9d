import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.candidates.private_helpers import without_tests_of_new_helpers
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, only_case
from tests.repositories import commit, tree

OLD_TEST = "\n\ndef test_two():\n    assert twice(2) == 4\n"
NEW_TEST = "\n\ndef test_five():\n    assert twice(5) == 10\n"
HELPER_TEST = "\n\ndef test_sum():\n    assert _sum(1, 2) == 3\n"
IMPORT = "from twice import twice\n"
BOTH_IMPORTS = "from twice import _sum, twice\n"
START = {"twice.py": "def twice(n):\n    return n + 2\n", "test_twice.py": IMPORT + OLD_TEST}
FIX = {"twice.py": "def _sum(a, b):\n    return a + b\n\n\ndef twice(n):\n    return _sum(n, n)\n"}


def kept_of(tests, start=START, fix=FIX):
    gold = tree(fix | {"test_twice.py": tests})
    roles = Roles(detect_recipe(gold, Recipe()))
    return without_tests_of_new_helpers(tree(start), gold, roles)["test_twice.py"].data.decode()


def test_a_new_helpers_test_goes_with_its_import():
    assert kept_of(BOTH_IMPORTS + OLD_TEST + HELPER_TEST + NEW_TEST) == IMPORT + OLD_TEST + NEW_TEST


@pytest.mark.parametrize("use", ["from twice import _sum", "module._sum(1, 2)", "mocker.patch('twice._sum')"])
def test_a_helper_is_found_however_a_test_reaches_it(use):
    assert kept_of(f"{IMPORT}{NEW_TEST}\n\ndef test_sum(mocker):\n    {use}\n") == IMPORT + NEW_TEST


def test_an_import_that_a_fixture_needs_stays():
    fixture = "\n\n@pytest.fixture\ndef three():\n    return _sum(1, 2)\n"
    assert kept_of(BOTH_IMPORTS + fixture + HELPER_TEST + NEW_TEST) == BOTH_IMPORTS + fixture + NEW_TEST


def test_a_commit_that_tests_only_its_helper_keeps_that_test():
    tests = BOTH_IMPORTS + OLD_TEST + HELPER_TEST
    assert kept_of(tests) == tests


def test_a_private_name_that_was_there_before_may_be_tested():
    tests = BOTH_IMPORTS + HELPER_TEST + NEW_TEST
    assert kept_of(tests, START | {"twice.py": "def _sum(a, b):\n    return 0\n"}) == tests


def test_an_old_private_name_that_the_fix_imports_may_be_tested():
    adding = {"adding.py": "def _sum(a, b):\n    return a + b\n"}
    fix = {"twice.py": "from adding import _sum\n\n\ndef twice(n):\n    return _sum(n, n)\n"}
    tests = f"from adding import _sum\n{IMPORT}{HELPER_TEST}{NEW_TEST}"
    assert kept_of(tests, START | adding, fix | adding) == tests


def test_a_fix_without_golds_helper_passes(new_built_home, tmp_path):
    home = new_built_home()
    commit(tmp_path, "Begin", START)
    commit(tmp_path, "Double every number", FIX | {"test_twice.py": BOTH_IMPORTS + OLD_TEST + HELPER_TEST + NEW_TEST})
    mine_into(home, tmp_path, kinds=["commit"])
    grader = Grader(home, only_case(home))
    fixed = grader.start | tree({"twice.py": "def twice(n):\n    return 2 * n\n"})
    assert "_sum" not in grader.case.verifier.statement
    assert grader.grade(make_patch(grader.start, fixed)).verdict == "pass"
    assert grader.grade(b"").verdict == "fail"
