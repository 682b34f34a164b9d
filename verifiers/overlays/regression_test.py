"""The overlay that asks for a regression test: a test of the patch's own that fails without the fix and passes with it.

The patch is split into its tests and its fix. The tests, with all their data, run on the starting tree and on the fixed
one. A test that lacked a file on the starting tree would fail there whether or not it shows the bug.
"""

from collections.abc import Callable, Iterable, Sequence

from swe_flywheel.environments.analysis.excerpts import is_new_or_changed_test
from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import is_leftover
from swe_flywheel.environments.guest.rules.trees import changes_between, with_changes
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.data_roles import MentionedPaths
from swe_flywheel.environments.roles.path_kinds import is_program
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.environments.runners.results import SuiteRun

RunModules = Callable[[Tree, Sequence[str]], SuiteRun]
"""Runs the named test modules of a tree."""


def find_regression_test_fault(
    environment: Environment, roles: Roles, start: Tree, patched: Tree, graded: Tree, run: RunModules
) -> str:
    """Say why the patch has no regression test, or return an empty string if it has one.

    `roles` must be the task's, which know its test data. `graded` is the patched source under the verifier's files.
    """
    test_changes = {
        path: file for path, file in _test_changes(start, patched, roles).items() if path in graded or path in patched
    }
    if not test_changes:
        return "the patch adds no test"
    # Only the tests and data that the agent had, so that a hidden file cannot stand in for its own.
    visible_tests = {path: start.get(path) for path in {*start, *graded} if roles.is_test(path)}
    fixed = with_changes(with_changes(graded, visible_tests), test_changes)
    unfixed = _without_the_fix(start, patched, test_changes, roles)
    modules = _modules_to_run(environment, fixed, test_changes)

    fixed_run = run(fixed, modules)
    fail_to_pass = fixed_run.passed()
    if fail_to_pass:
        fail_to_pass -= run(unfixed, modules).passed()
    if fail_to_pass and not _is_any_rewritten(fail_to_pass, fixed_run, start, patched):
        start_run = run(start, modules)  # A test that the starting tree already failed is not the patch's.
        fail_to_pass = {test for test in fail_to_pass if not _fails_in(start_run, test)}
    return "" if fail_to_pass else "no test that the patch adds fails on the starting tree and passes with the patch"


def patch_tests_fail_on_start(
    environment: Environment, roles: Roles, start: Tree, patched: Tree, run: RunModules
) -> bool | None:
    """Tell whether the patch's tests show a failure on the starting tree that its own tests do not.

    Return None if the patch has no tests, or if their run gave no report.
    """
    test_changes = {path: file for path, file in _test_changes(start, patched, roles).items() if file}
    if not test_changes:
        return None
    unfixed = _without_the_fix(start, patched, test_changes, roles)
    modules = _modules_to_run(environment, unfixed, test_changes)
    report = run(unfixed, modules).report
    if not report:
        return None
    failed = [*report.uncollected, *(test for test, outcome in report.tests.items() if outcome.status == "failed")]
    old_modules = [module for module in modules if module in start]
    if not (failed and old_modules):
        return bool(failed)
    start_run = run(start, old_modules)
    return not all(_fails_in(start_run, test) for test in failed)


def _test_changes(start: Tree, patched: Tree, roles: Roles) -> Changes:
    """Return the patch's changes to tests and to the files that are known to be theirs."""
    changes = changes_between(start, patched)
    return {path: file for path, file in changes.items() if roles.is_test(path) and not is_leftover(path)}


def _without_the_fix(start: Tree, patched: Tree, test_changes: Changes, roles: Roles) -> Tree:
    """Return the starting tree with the patch's tests, and with the new data files that they may read."""
    new_data = {path: patched[path] for path in _new_test_data(start, patched, roles)}
    return with_changes(start, {**new_data, **test_changes})


def _new_test_data(start: Tree, patched: Tree, roles: Roles) -> list[str]:
    """List the files that the patch adds outside the tests, and that are neither code nor the source's data.

    No run of gold has shown who reads them. A file is part of the fix if the source names it or its folder.
    """
    added = [
        path
        for path, file in patched.items()
        if path not in start and not (is_program(path, file) or roles.owns(path) or is_leftover(path))
    ]
    if not added:
        return []
    source = [path for path, file in patched.items() if is_program(path, file) and roles.is_code(path)]
    named_by_source = MentionedPaths(patched, source)

    def is_source_data(path: str) -> bool:
        return any(map(named_by_source.names_file, path.split("/")[-2:]))

    return [path for path in added if not is_source_data(path)]


def _modules_to_run(environment: Environment, tree: Tree, test_changes: Changes) -> list[str]:
    """List the test modules that the patch changed, or all of them if it changed only their helpers or data."""
    modules = runner_for(environment.recipe).test_files(environment.recipe, tree)
    return [module for module in modules if module in test_changes] or modules


def _is_any_rewritten(tests: Iterable[str], run: SuiteRun, start: Tree, patched: Tree) -> bool:
    """Tell whether the patch added or changed the function of any of these tests."""
    locations = (outcome.defined or test for test in tests if (outcome := run.outcome(test)))
    return any(is_new_or_changed_test(start, patched, location) for location in locations)


def _fails_in(run: SuiteRun, test: str) -> bool:
    """Tell whether the test ran and did not pass, or its module did not load."""
    if outcome := run.outcome(test):
        return outcome.status != "passed"
    return run.report is not None and TestId(test).path in run.report.uncollected
