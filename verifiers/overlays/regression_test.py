"""The overlay that asks for a regression test: one of the patch's own that fails before it and passes with it."""

from collections.abc import Callable, Sequence

from swe_flywheel.environments.analysis.excerpts import is_rewritten
from swe_flywheel.environments.execution.run_tests import SuiteRun, modules_of_tests
from swe_flywheel.environments.files.trees import Tree, changes_between, with_changes
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.path_kinds import is_leftover
from swe_flywheel.environments.roles.recipe_roles import Roles

RunModules = Callable[[Tree, Sequence[str]], SuiteRun]


def regression_test_fault(environment: Environment, start: Tree, patched: Tree, graded: Tree, run: RunModules) -> str:
    """Empty if there is such a test. `graded` is the patched source under the verifier's files."""
    roles, changes = Roles(environment.recipe), changes_between(start, patched)
    tests = {p: file for p, file in changes.items() if roles.is_test(p) and p in graded.keys() | patched.keys()}
    tests = {path: file for path, file in tests.items() if not is_leftover(path)}
    # Only the tests that the agent had, so that a hidden one cannot stand in for its own.
    visible = {path: start.get(path) for path in {*start, *graded} if roles.is_test(path)}
    unfixed = with_changes(start, tests)
    fixed = with_changes(with_changes(graded, visible), tests)
    modules = modules_of_tests(environment, fixed)
    if not tests:
        return "the patch adds no test"
    chosen = [module for module in modules if module in tests] or modules
    after = run(fixed, chosen)
    telling = after.passed() - run(unfixed, chosen).passed() if after.passed() else set()
    places = (outcome.defined or test for test in telling if (outcome := after.outcome(test)))
    if telling and not any(is_rewritten(start, patched, place) for place in places):
        before = run(start, chosen)  # A test that the starting tree already failed is not the patch's.
        telling = {test for test in telling if not _already_fails(before, test)}
    return "" if telling else "no test that the patch adds fails on the starting tree and passes with the patch"


def new_tests_fail(environment: Environment, start: Tree, patched: Tree, run: RunModules) -> bool | None:
    """Whether the patch's tests show a failure on the starting tree that it did not have. None if it has no tests."""
    roles, changes = Roles(environment.recipe), changes_between(start, patched)
    tests = {path: file for path, file in changes.items() if file and roles.is_test(path) and not is_leftover(path)}
    if not tests:
        return None
    modules = modules_of_tests(environment, unfixed := with_changes(start, tests))
    chosen = [module for module in modules if module in tests] or modules
    if not (report := run(unfixed, chosen).report):
        return None
    failed = [*report.uncollected, *(test for test, one in report.tests.items() if one.status == "failed")]
    before = run(start, old) if failed and (old := [module for module in chosen if module in start]) else None
    return any(not (before and _already_fails(before, test)) for test in failed)


def _already_fails(run: SuiteRun, test: str) -> bool:
    outcome = run.outcome(test)
    return (
        outcome.status != "passed"
        if outcome
        else bool(run.report and test.partition("::")[0] in run.report.uncollected)
    )
