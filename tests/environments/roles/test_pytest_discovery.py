from swe_flywheel.environments.roles.pytest_discovery import runnable_tests
from tests.repositories import tree


def test_only_the_configured_test_paths_are_run():
    files = dict.fromkeys(["tests/test_a.py", "tests/util.py", "other/test_b.py"], "")
    assert runnable_tests(tree(files | {"tox.ini": "[pytest]\ntestpaths = tests\n"})) == ["tests/test_a.py"]


def test_a_script_that_is_named_like_a_test_is_not_run():
    assert runnable_tests(tree({"tests/test_a.py": "", "scripts/test_b.py": ""})) == ["tests/test_a.py"]
