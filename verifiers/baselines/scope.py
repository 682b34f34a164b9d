"""Choosing a commit task's scope: the tests that it is admitted and graded on, if its suite is too slow to run whole.

A suite whose tests take at most `mining.scope_seconds` of CPU time has no scope, and is required whole. In any other,
the scope holds the tests that the commit wrote and the files that an imported row names, whatever they cost. The tests
most related to the change follow, for a share of that budget. It is measured once and stored as files and ids, so load
cannot change it later.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.analysis.related_tests import edits_between, related_tests
from swe_flywheel.environments.analysis.syntax import changed_functions
from swe_flywheel.environments.candidates.foreign_ids import files_named
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.run_tests import Budget, run_suite
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import runner_for, supports
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.verifiers.baselines.measurement import over_limit, run_gold_first, seconds_of_one_test
from swe_flywheel.verifiers.failures import MAYBE_LOAD

RELATED_SHARE = 0.3
"""The part of `mining.scope_seconds` that goes to related tests. Admission runs a scope several times."""
_SUITE_BYTES_PER_SECOND = 200_000
"""A suite with more text than this for each second of the budget would take about that long just to load."""


class ScopedRun(NamedTuple):
    """Gold's first run, and the tests that it was limited to."""

    scope: tuple[str, ...] | None
    """Files and test ids. None stands for the whole suite."""
    run: SuiteRun


def run_gold_in_scope(
    home: Home, environment: Environment, start: Tree, gold: Tree, listed: Collection[str] = ()
) -> ScopedRun:
    """Choose the scope of a commit, and make gold's first run in it. `listed` are an imported row's test ids."""
    recipe, seconds = environment.recipe, home.settings.mining.scope_seconds
    if not supports(recipe, Feature.SCOPE):
        return ScopedRun(None, run_gold_first(home, environment, gold))
    modules = runner_for(recipe).test_files(recipe, gold)
    marker = _slow_suite_marker(home, environment)
    if not marker.exists() and sum(len(content(gold, path)) for path in modules) <= seconds * _SUITE_BYTES_PER_SECOND:
        run = run_gold_first(home, environment, gold, budget=Budget(seconds))
        if not run.unstarted():
            return ScopedRun(None, run)
        write_atomically(marker, b"")
    scope = _choose_scope(home, environment, start, gold, modules, listed)
    return ScopedRun(scope, run_gold_first(home, environment, gold, scope))


def run_related(
    home: Home, environment: Environment, tree: Tree, only: list[str], budget: Budget, without: Collection[str] = ()
) -> SuiteRun:
    """Run some test files until a budget is spent. Their costs are not known, so the limits are those of a suite."""
    seconds = home.settings.sandbox.suite_seconds + budget.seconds
    limits = home.limits(seconds, 2 * seconds)
    test_seconds = min(budget.seconds, seconds_of_one_test(home))
    return run_suite(
        home, environment, tree, limits, only=only, without=sorted(without), test_seconds=test_seconds, budget=budget
    )


def _slow_suite_marker(home: Home, environment: Environment) -> Path:
    """Return the path of the file that spares an environment's later commits the attempt to run the whole suite."""
    return home.path / "cache" / "slow-suites" / stable_id(environment.id, home.settings.mining.scope_seconds)


def _choose_scope(
    home: Home, environment: Environment, start: Tree, gold: Tree, modules: list[str], listed: Collection[str]
) -> tuple[str, ...]:
    roles = Roles(environment.recipe)
    changed = [path for path, file in changes_between(start, gold).items() if file]
    touched = sorted(set(changed).intersection(modules))
    # A row's ids come from running the files of its test patch, so those hold the ids that name no file.
    whole_files = {*touched, *files_named(listed, modules)} if listed else set()
    written = {
        path: {function.node.name for _, function in changed_functions(start, gold, [path])}
        for path in touched
        if path not in whole_files
    }
    other_changes = [path for path in changed if path not in touched and (roles.is_code(path) or roles.is_test(path))]

    seconds = RELATED_SHARE * home.settings.mining.scope_seconds
    others = [path for path in modules if path not in whole_files]
    edits = edits_between(gold, start, other_changes)
    related = related_tests(gold, environment.recipe.roots, others, edits, seconds, first=list(written))
    chosen = []
    if related.files:
        trial = run_related(home, environment, gold, related.files, Budget(seconds, related.order))
        if trial.exceeded in MAYBE_LOAD:
            raise over_limit(RejectionReason.OVER_LIMIT_WITH_GOLD, trial)
        chosen = tests_worth_keeping(trial, written)
    # The runner may find tests in the other changed files too: doctests, or cases that a plugin collects.
    return tuple(sorted({*whole_files, *chosen, *other_changes}))


def tests_worth_keeping(trial: SuiteRun, written: Mapping[str, Collection[str]]) -> list[str]:
    """List the tests that passed in a trial, and those that the commit wrote. A file stands for all of its tests.

    `written` has the names of the functions that the commit changed in each test file. If none of a file's is a test,
    the commit changed a table or a helper, and the whole file is kept.
    """
    tests_by_file = defaultdict(list)
    for test in map(TestId, (*(trial.report.tests if trial.report else ()), *trial.unstarted())):
        tests_by_file[test.path].append(test)
    passed = trial.passed()
    unfinished = {*trial.unstarted(), *trial.stopped()}
    kept: list[str] = []
    for path in sorted({*tests_by_file, *written}):
        tests = tests_by_file[path]
        own = {test for test in tests if test.names and test.names[-1] in written.get(path, ())}
        is_touched_throughout = path in written and (not own or unfinished.isdisjoint(tests))
        if is_touched_throughout or passed.issuperset(tests):
            kept.append(path)
        else:
            kept += [str(test) for test in tests if test in own or test in passed]
    return kept
