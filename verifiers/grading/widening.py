"""Widening a task's scope for a patch that goes further than gold.

A scope holds the tests that are related to gold's change. A patch that also edits other functions or files can break
tests outside it. So the tests related to those edits are required of that patch too, if they pass both on the starting
tree and with gold. They are measured when a patch first needs them, and the grader keeps the result.
"""

from collections.abc import Collection

from swe_flywheel.environments.analysis.related_tests import Edits, RelatedTests, edits_between, related_tests
from swe_flywheel.environments.execution.run_tests import Budget, run_suite
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.verifiers.baselines.measurement import has_stable_id, load_passing_tests, time_limits
from swe_flywheel.verifiers.baselines.scope import RELATED_SHARE, run_related
from swe_flywheel.verifiers.failures import MAYBE_LOAD, judge_suite
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.records import Guards, Verifier


def edits_in(context: TaskContext, tree: Tree) -> Edits:
    """Find what a tree changes of the starting tree's code and data. A new file matters only through such a change."""
    roles, start = context.roles, context.start
    changed = [path for path in changes_between(start, tree) if path in start]
    return edits_between(start, tree, [path for path in changed if roles.is_code(path) or roles.is_data(path)])


def edits_beyond_gold(context: TaskContext, tree: Tree) -> Edits:
    """Find the files, and the functions of gold's own files, that a tree edits and gold leaves alone."""
    by_gold = edits_in(context, context.gold)
    beyond = {}
    for path, functions in edits_in(context, tree).items():
        further = [function for function in functions if function not in by_gold.get(path, ())]
        if further or path not in by_gold:
            beyond[path] = further
    return beyond


def run_outside_scope(context: TaskContext, tree: Tree, edits: Edits, seconds: float) -> SuiteRun | None:
    """Run the tests that the verifier does not have, those most related to `edits` first. None if it has them all."""
    related = _related_outside_scope(context, edits, seconds)
    if not related.files:
        return None
    verifier = context.verifier
    known = {*load_passing_tests(context.home.blobs, verifier.baseline.passing), *verifier.added}
    without = known.union(verifier.baseline.too_slow, verifier.baseline.scope or ())
    budget = Budget(seconds, related.order)
    tree = context.with_own_tests(tree)
    return _unless_disturbed(run_related(context.home, context.environment, tree, related.files, budget, without))


def find_guards(context: TaskContext, edits: Edits) -> Guards:
    """Find the tests outside the scope that are most related to these edits, and that a patch can be asked to pass."""
    seconds = RELATED_SHARE * context.home.settings.mining.scope_seconds
    unfixed_run = run_outside_scope(context, context.graded_tree(b""), edits, seconds)
    return guards_among(context, unfixed_run.passed() if unfixed_run else ())


def guards_among(context: TaskContext, tests: Collection[str]) -> Guards:
    """Of some tests that pass on the starting tree, keep those that gold passes and whose text is the verifier's."""
    home, gold = context.home, context.with_own_tests(context.gold)
    usable = sorted(test for test in tests if context.owns_test(test) and has_stable_id(test, gold))
    if not usable:
        return Guards()
    seconds = home.settings.sandbox.suite_seconds
    limits = home.limits(seconds, 2 * seconds)
    run = _unless_disturbed(run_suite(home, context.environment, gold, limits, usable, only=usable))
    runner_changes = tuple(run.report.runner_changes) if run.report else ()
    if judge_suite(run, [], [], runner_changes).reasons:
        return Guards()
    cpu_seconds, wall_seconds = time_limits([run])
    passed = tuple(sorted(run.passed().intersection(usable)))
    return Guards(tests=passed, cpu_seconds=cpu_seconds, wall_seconds=wall_seconds, runner_changes=runner_changes)


def only_guards(context: TaskContext, guards: Guards) -> Verifier:
    """Return a verifier that requires these guards and nothing else. They then run just as they were measured."""
    verifier = context.verifier
    baseline = verifier.baseline.but(scope=(), cpu_seconds=0, wall_seconds=0)
    dropped = (*load_passing_tests(context.home.blobs, baseline.passing), *verifier.dropped)
    empty = verifier.but(baseline=baseline, added=(), dropped=dropped, fail_to_pass=[], sealed=[], pins=())
    return empty.with_guards(guards)


def _related_outside_scope(context: TaskContext, edits: Edits, seconds: float) -> RelatedTests:
    recipe = context.environment.recipe
    whole_files = set(context.verifier.baseline.scope or ())
    modules = [path for path in runner_for(recipe).test_files(recipe, context.gold) if path not in whole_files]
    return related_tests(context.gold, recipe.roots, modules, edits, seconds)


def _unless_disturbed(run: SuiteRun) -> SuiteRun:
    """Return the run, unless a busy machine may have stopped it. Its result would be kept, so that is an error."""
    if run.exceeded in MAYBE_LOAD:
        raise SandboxError("the machine is too busy: the tests outside the task's scope did not finish in time")
    return run
