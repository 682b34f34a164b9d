"""The overlay that asks for a test which fails without the fix and passes with it."""

from types import SimpleNamespace

import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.results import Outcome, Report, SuiteRun
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.overlays.regression_test import find_regression_test_fault, patch_tests_fail_on_start
from swe_flywheel.verifiers.screening.patch_filter import screen_tree
from tests.repositories import tree

SOURCE, NEW_TESTS = "names/__init__.py", "tests/test_new.py"
START = tree({SOURCE: "FIXED = False\n", "tests/test_old.py": "def test_old():\n    pass\n", "golden/old.out": "old"})
FIX = {SOURCE: "FIXED = True\n"}
GOLD = START | tree(FIX | {"golden/hidden.out": "hidden"})
ENVIRONMENT = SimpleNamespace(recipe=detect_recipe(START, Recipe()), installed=[])
ROLES = Roles(ENVIRONMENT.recipe, ("golden",))
NEW_DATA_PATHS = ["golden/new.out", "expected/new.json", "expected.txt", "names/new.expected"]


def runner(test_passes):
    """Stand in for a sandbox, in which the patch's test passes on the trees that `test_passes` accepts."""

    def run(tested, modules):
        outcome = Outcome(status="passed" if test_passes(tested) else "failed")
        tests = {f"{NEW_TESTS}::test_new": outcome} if NEW_TESTS in tested else {}
        report = Report(tests=tests, canaries={}, uncollected={}, runner_changes=[])
        return SuiteRun.model_construct(report=report)

    return run


def patched_with(files):
    return START | tree(FIX | {NEW_TESTS: "def test_new():\n    assert check()\n"} | files)


def meets_overlay(files, test_passes):
    patched = patched_with(files)
    graded = screen_tree(START, GOLD, patched, ENVIRONMENT, ROLES).tree
    return not find_regression_test_fault(ENVIRONMENT, ROLES, START, patched, graded, runner(test_passes))


def is_fixed(tested):
    return b"True" in tested[SOURCE].data


@pytest.mark.parametrize("path", NEW_DATA_PATHS)
def test_a_test_that_needs_only_its_new_data_file_does_not_count(path):
    assert not meets_overlay({path: "new"}, lambda tested: path in tested)


@pytest.mark.parametrize("path", NEW_DATA_PATHS)
def test_a_test_that_needs_the_fix_and_its_new_data_file_counts(path):
    assert meets_overlay({path: "new"}, lambda tested: path in tested and is_fixed(tested))


def test_a_hidden_expected_file_does_not_make_a_test_count():
    assert not meets_overlay({}, lambda tested: "golden/hidden.out" in tested)


def test_a_test_sees_the_expected_file_as_the_patch_changed_it():
    assert meets_overlay(
        {"golden/old.out": "new"}, lambda tested: tested["golden/old.out"].data == b"new" and is_fixed(tested)
    )


@pytest.mark.parametrize("mention", ["'rules.json'", "'tables'"])
def test_a_new_data_file_that_the_source_names_is_part_of_the_fix(mention):
    files = {SOURCE: f"RULES = load({mention})\n", "names/tables/rules.json": "{}"}
    assert meets_overlay(files, lambda tested: "names/tables/rules.json" in tested)


@pytest.mark.parametrize("path", NEW_DATA_PATHS)
def test_a_patchs_tests_do_not_fail_on_the_starting_tree_for_want_of_their_data(path):
    run = runner(lambda tested: path in tested)
    assert patch_tests_fail_on_start(ENVIRONMENT, ROLES, START, patched_with({path: "new"}), run) is False
