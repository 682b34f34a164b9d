"""Finding a candidate's target tests: those that always pass with its fix and never without it."""

from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import is_new_or_changed_test
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_tests import Shortcut, find_tests_passing_alone, run_suite
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.records import BadBuild, Candidate, Environment, Rejected
from swe_flywheel.environments.requirements.missing_modules import missing_module_advice
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.baselines.first_run import survey_suite
from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.baselines.measurement import (
    REPEATS,
    finish_baseline,
    load_passing_tests,
    over_limit,
    requirable_passes,
    run_gold_first,
    time_limits,
)
from swe_flywheel.verifiers.baselines.scope import run_gold_in_scope
from swe_flywheel.verifiers.grading.selective_run import SelectiveRun, TestSelection, select_tests
from swe_flywheel.verifiers.mining.imported import ImportedSpec, require_listed_target_passes
from swe_flywheel.verifiers.records import Baseline
from swe_flywheel.verifiers.screening.patch_filter import screen_tree

_ALONE_SECONDS = 60
"""The most time that is spent on running a commit's failing tests one by one."""


class TargetEvidence(NamedTuple):
    """What the runs of a candidate with and without its fix showed."""

    baseline: Baseline
    targets: list[str]
    dropped: list[str]
    """Tests that pass with gold and failed without the fix, but are no targets. They are not required at all."""
    unfixed: Tree
    """The starting source under the verifier's files, as the empty patch is graded."""
    unfixed_run: SuiteRun
    """The first run of `unfixed`."""


def find_targets(
    home: Home,
    candidate: Candidate,
    environment: Environment,
    baseline: Baseline | None,
    imported: ImportedSpec,
    whole_suite: bool = False,
) -> TargetEvidence:
    """Run a candidate with and without its fix to find its target tests, and raise `Rejected` if it has none.

    Gold is run only if there is no `baseline` for it yet. With `whole_suite`, even a slow suite gets no scope.
    """
    if baseline is None:
        return _with_new_baseline(home, candidate, environment, imported, whole_suite)
    return _with_shared_baseline(candidate, GoldContext(home, environment, candidate.snapshot, baseline))


def _with_new_baseline(
    home: Home, candidate: Candidate, environment: Environment, imported: ImportedSpec, whole_suite: bool
) -> TargetEvidence:
    """Run each tree once, which turns most candidates away, and only then measure the baseline and repeat."""
    start, gold = starting_tree(home, candidate), gold_tree(home, candidate)
    if whole_suite:
        scope, gold_run = None, run_gold_first(home, environment, gold)
    else:
        scope, gold_run = run_gold_in_scope(home, environment, start, gold, imported.targets | imported.guards)
    require_listed_target_passes(imported, start, gold, gold_run)
    survey = survey_suite(environment.recipe, gold, gold_run)
    unfixed = screen_tree(start, gold, start, environment, survey.roles).tree
    limits = home.limits(*time_limits([gold_run]))
    first_run = run_suite(
        home, environment, unfixed, limits, only=scope, without=gold_run.stopped(), survey=bool(survey.doctests)
    )
    if gold_run.passed() <= first_run.passed() and (error := _error_of_new_test(start, gold, gold_run)):
        raise BadBuild(RejectionReason.NEW_TESTS_FAIL, f"{missing_module_advice(error)} {error}".strip())

    survey = survey.with_starting_examples(first_run)
    likely_targets = _require_failures(candidate, requirable_passes(gold_run, gold, survey), first_run)
    baseline = finish_baseline(home, environment, candidate.snapshot, survey, gold_run, likely_targets, scope)
    failing = _require_failures(candidate, set(load_passing_tests(home.blobs, baseline.passing)), first_run)
    context = GoldContext(home, environment, candidate.snapshot, baseline)
    evidence = _repeat_failures(candidate, context, None, survey.with_examples(unfixed), first_run, failing)
    return evidence._replace(targets=_failing_on_their_own(context, start, gold, gold_run, evidence))


def _failing_on_their_own(
    context: GoldContext, start: Tree, gold: Tree, gold_run: SuiteRun, evidence: TargetEvidence
) -> list[str]:
    """Keep the targets that do not just share another test's failure. The others still pass with gold, so they guard.

    A new test that fails can leave state behind that fails later ones, and a new import can stop its whole module.
    """
    targets = evidence.targets
    if len(targets) == 1:
        return targets
    locations = {test: outcome.defined or test for test in targets if (outcome := gold_run.outcome(test))}
    changed = changes_between(start, gold)
    written = {
        location
        for location in set(locations.values())
        if TestId(location).path in changed and is_new_or_changed_test(start, gold, location)
    }
    own = [test for test in targets if locations.get(test) in written]
    older = [test for test in targets if locations.get(test) not in written]
    if own:
        older = [test for test in older if evidence.unfixed_run.outcome(test)]
    home, limits = context.home, context.limits()
    ordered = [*older, *own]
    passing = find_tests_passing_alone(home, context.environment, evidence.unfixed, limits, ordered, _ALONE_SECONDS)
    if failing := sorted(set(ordered) - passing):
        return failing
    raise Rejected(RejectionReason.TARGETS_ARE_FLAKY, "each of them passes when it runs alone")


def _with_shared_baseline(candidate: Candidate, context: GoldContext) -> TargetEvidence:
    """Run only the starting tree, and of its tests only those that the bug can affect if there is a plan."""
    start, gold = starting_tree(context.home, candidate), gold_tree(context.home, candidate)
    unfixed = screen_tree(start, gold, start, context.environment, context.roles()).tree
    selection = select_tests(context, unfixed)
    first = _run_unfixed(context, selection, unfixed)
    if selection and context.should_recheck():
        first = _recheck_cold(candidate, context, selection, unfixed, first)
    failing = _require_failures(candidate, first.expected, first.run)
    return _repeat_failures(candidate, context, selection, unfixed, first.run, failing)


def _run_unfixed(context: GoldContext, selection: TestSelection | None, unfixed: Tree) -> SelectiveRun:
    """Run the selected tests without the fix. With no `selection`, run the whole suite cold."""
    home, baseline = context.home, context.baseline

    def run(tree: Tree, only: Sequence[str] | None, shortcut: Shortcut | None) -> SuiteRun:
        limits = context.limits()
        return run_suite(
            home, context.environment, tree, limits, only=only, without=baseline.too_slow, shortcut=shortcut
        )

    passing = load_passing_tests(home.blobs, baseline.passing)
    if selection is None:
        return SelectiveRun(run(unfixed, None, None), set(passing))
    return selection.run(run, unfixed, passing, targets=passing)


def _recheck_cold(
    candidate: Candidate, context: GoldContext, selection: TestSelection, unfixed: Tree, fast: SelectiveRun
) -> SelectiveRun:
    """Repeat a fast run cold, and return the cold one. If they differ the same way twice, distrust the environment."""
    cold = _run_unfixed(context, None, unfixed)
    failed_fast, failed_cold = _failed(fast), _failed(cold)
    if failed_fast != failed_cold:
        failed_fast_again = _failed(_run_unfixed(context, selection, unfixed))
        failed_cold_again = _failed(_run_unfixed(context, None, unfixed))
        if failed_fast_again == failed_fast and failed_cold_again == failed_cold:
            differing = join_first_few(sorted(failed_fast ^ failed_cold))
            context.distrust(f"a bug in {candidate.focus}: {differing} failed in only one")
    return cold


def _failed(result: SelectiveRun) -> set[str]:
    return result.expected - result.run.passed()


def _repeat_failures(
    candidate: Candidate,
    context: GoldContext,
    selection: TestSelection | None,
    unfixed: Tree,
    first_run: SuiteRun,
    failing: set[str],
) -> TargetEvidence:
    """Repeat the tests that failed in `first_run`, and make targets of those that fail every time.

    One failing test fails a patch, so the repeats need not run the others.
    """
    shortcut = Shortcut(selection.plan.preload, narrow=True) if selection else None
    targets = failing
    for _ in range(REPEATS - 1):
        only = sorted(targets)
        run = run_suite(context.home, context.environment, unfixed, context.limits(), only=only, shortcut=shortcut)
        targets = _require_failures(candidate, targets, run, if_none=RejectionReason.TARGETS_ARE_FLAKY)
    return TargetEvidence(context.baseline, sorted(targets), sorted(failing - targets), unfixed, first_run)


def _require_failures(
    candidate: Candidate, tests: set[str], run: SuiteRun, if_none: RejectionReason = RejectionReason.NO_TEST_FAILS
) -> set[str]:
    """Return those of `tests` that did not pass in a run without the fix, and raise `Rejected` if all did."""
    if run.exceeded:
        raise over_limit(RejectionReason.OVER_LIMIT_WITHOUT_FIX, run)
    # A feature's tests may not even load without it. A synthetic bug that does that is too easy to find.
    if candidate.kind != "commit" and (run.report is None or not tests <= run.report.tests.keys()):
        raise Rejected(RejectionReason.TESTS_DO_NOT_LOAD, run.last_output_line)
    if failing := tests - run.passed():
        return failing
    raise Rejected(if_none)


def _error_of_new_test(start: Tree, gold: Tree, gold_run: SuiteRun) -> str | None:
    """Return gold's error in a test that the commit wrote, or in loading a test file that it changed, if it has one."""
    if gold_run.report is None:
        return None
    changed = changes_between(start, gold)
    for path, error in gold_run.report.uncollected.items():
        if path in changed:
            return error
    for test, outcome in gold_run.report.tests.items():
        if outcome.status == "failed" and (not outcome.defined or is_new_or_changed_test(start, gold, outcome.defined)):
            return f"{test}: {outcome.message}"
    return None
