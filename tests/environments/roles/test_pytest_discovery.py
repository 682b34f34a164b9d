import pytest

from swe_flywheel.environments.roles.pytest_discovery import (
    matches_test_pattern,
    modules_collected_by_pytest,
    runnable_tests,
)
from tests.repositories import tree


def test_only_the_configured_test_paths_are_run():
    files = dict.fromkeys(["tests/test_a.py", "tests/util.py", "other/test_b.py"], "")
    assert runnable_tests(tree(files | {"tox.ini": "[pytest]\ntestpaths = tests\n"})) == ["tests/test_a.py"]


def test_a_script_that_is_named_like_a_test_is_not_run():
    assert runnable_tests(tree({"tests/test_a.py": "", "scripts/test_b.py": ""})) == ["tests/test_a.py"]


def test_a_module_whose_name_ends_like_a_conftests_is_run():
    files = tree(dict.fromkeys(["tests/conftest.py", "tests/test_conftest.py"], "def test_it(): pass"))
    assert runnable_tests(files) == modules_collected_by_pytest(files, ["tests"]) == ["tests/test_conftest.py"]


@pytest.mark.parametrize(
    ("path", "pattern", "matches"),
    [
        ("tests/checkers/unittest_names.py", "unittest_*.py", True),
        ("testing/python/approx.py", "testing/*/*.py", True),
        ("src/tool/warnings.py", "testing/*/*.py", False),
    ],
)
def test_a_pattern_with_a_folder_matches_only_there(path, pattern, matches):
    assert matches_test_pattern(path, [pattern]) == matches
