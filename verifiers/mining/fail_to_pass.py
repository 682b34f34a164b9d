"""Running a candidate with and without its fix, to find the tests that tell the two apart."""

from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import is_rewritten
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_tests import Shortcut, SuiteRun, run_suite
from swe_flywheel.environments.files.trees import Tree, changes_between
from swe_flywheel.environments.records import (
    BadBuild,
    Candidate,
    Environment,
    Rejected,
)
from swe_flywheel.environments.requirements.missing_modules import advice_for
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.baselines.first_run import survey
from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.baselines.measurement import (
    REPEATS,
    capped,
    caps,
    lasting_passes,
    passing_tests,
    run_gold,
    take_baseline,
)
from swe_flywheel.verifiers.grading.selective_run import Partial, TestSelection, route_of
from swe_flywheel.verifiers.records import Baseline
from swe_flywheel.verifiers.screening.patch_filter import screen


class Evidence(NamedTuple):
    baseline: Baseline
    targets: list[str]
    flaky: list[str]
    empty_run: SuiteRun
    empty: Tree
    """The starting source under the verifier's files."""


def run_both(home: Home, candidate: Candidate, environment: Environment, baseline: Baseline | None) -> Evidence:
    """The first pair of runs turns most candidates away, so the repeats come after it."""
    start, gold = starting_tree(home, candidate), gold_tree(home, candidate)
    if baseline is None:
        gold_run = run_gold(home, environment, gold)
        found = survey(environment.recipe, gold, gold_run)
        empty, limits = screen(start, gold, start, environment, found.roles).tree, home.limits(*caps([gold_run]))
        first = run_suite(home, environment, empty, limits, without=gold_run.stopped(), survey=bool(found.doctests))
        if gold_run.passed() <= first.passed() and (error := _own_failure(start, gold, gold_run)):
            raise BadBuild("the commit's own tests fail with gold", f"{advice_for(error)} {error}".strip())
        found = found.as_before(first)
        failing = _failing(candidate, lasting_passes(gold_run, gold, found), first)
        baseline = take_baseline(home, environment, candidate.snapshot, found, gold_run, failing)
        ground, route = GoldContext(home, environment, candidate.snapshot, baseline), None
        asked, empty = set(passing_tests(home.blobs, baseline.passing)), found.with_examples(empty)
    else:
        ground = GoldContext(home, environment, candidate.snapshot, baseline)
        empty = screen(start, gold, start, environment, ground.roles()).tree
        route = route_of(ground, empty)
        first, asked, _ = _rechecked_run(candidate, ground, route, empty)
    failing = _failing(candidate, asked, first)
    targets = _always_failing(candidate, ground, route, empty, failing)
    return Evidence(baseline, sorted(targets), sorted(failing - targets), first, empty)


def _rechecked_run(candidate: Candidate, ground: GoldContext, route: TestSelection | None, empty: Tree) -> Partial:
    """Now and then it is made again cold, and that one stands."""

    def failing(one: Partial) -> set[str]:
        return one.expected - one.run.passed()

    fast = _first_run(ground, route, empty)
    if not (route and ground.draws_recheck()):
        return fast
    cold = _first_run(ground, None, empty)
    again = (failing(_first_run(ground, one, empty)) for one in (route, None))
    if failing(fast) != failing(cold) and list(again) == [failing(fast), failing(cold)]:
        ground.distrust(f"a bug in {candidate.focus}: {some(sorted(failing(fast) ^ failing(cold)))} failed in only one")
    return cold


def _first_run(ground: GoldContext, route: TestSelection | None, empty: Tree) -> Partial:
    def run(tree: Tree, only: Sequence[str] | None, shortcut: Shortcut | None) -> SuiteRun:
        home, environment, slow = ground.home, ground.environment, ground.baseline.too_slow
        return run_suite(home, environment, tree, ground.limits(), only=only, without=slow, shortcut=shortcut)

    passing = passing_tests(ground.home.blobs, ground.baseline.passing)
    return route.run(run, empty, passing, targets=passing) if route else Partial(run(empty, None, None), set(passing))


def _always_failing(
    candidate: Candidate, ground: GoldContext, route: TestSelection | None, empty: Tree, tests: set[str]
) -> set[str]:
    """One failing test fails the patch, so the repeats need run no others."""
    shortcut = route and Shortcut(route.plan.warmth, narrow=True)
    for _ in range(REPEATS - 1):
        again = run_suite(
            ground.home, ground.environment, empty, ground.limits(), only=sorted(tests), shortcut=shortcut
        )
        tests = _failing(candidate, tests, again, "the failing tests are flaky")
    return tests


def _own_failure(start: Tree, gold: Tree, gold_run: SuiteRun) -> str | None:
    """The error of a test that the commit wrote, or of a file of tests that it changed and that does not load."""
    changed, report = changes_between(start, gold), gold_run.report
    errors = [error for path, error in report.uncollected.items() if path in changed] if report else []
    for test, outcome in report.tests.items() if report else ():
        place = outcome.defined or test
        if outcome.status == "failed" and (is_rewritten(start, gold, place) or not outcome.defined):
            errors.append(f"{test}: {outcome.message}")
    return next(iter(errors), None)


def _failing(
    candidate: Candidate, tests: set[str], run: SuiteRun, if_none: str = "no test fails without the fix"
) -> set[str]:
    """Those of `tests` that do not pass in this run of the empty patch."""
    if run.exceeded:
        raise capped("without the fix", run)
    # A feature's tests may not even load without it. A synthetic bug that does that is too plain.
    if candidate.kind != "commit" and (run.report is None or not tests <= run.report.tests.keys()):
        raise Rejected("the tests cannot be loaded without the fix", run.last_words)
    if failing := tests - run.passed():
        return failing
    raise Rejected(if_none)
