"""Confirming that a failure is the patch's fault, before it becomes a reward or is stored.

Gold is the control. If gold fails the same check on the same machine, the cause is the machine, the date or chance.
Such a guard or pin is not held against the patch, and such a target or sealed check makes the verdict `error`.
"""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from swe_flywheel.environments.execution.run_calls import ObservedCalls
from swe_flywheel.environments.execution.run_tests import Shortcut
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.observing.scripts import is_script
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.verifiers.baselines.unstable_tests import Repeater, is_load_sensitive, is_random_on_import
from swe_flywheel.verifiers.failures import calls_not_met, describe_call
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.selective_run import TestSelection
from swe_flywheel.verifiers.records import Failure, SealedCheck

_ROUNDS_ALONE = 3
_SECONDS_ALONE = 0.1
"""Failed tests run again alone, for so many rounds at most. No round starts after so many seconds."""
_FLAKINESS_SECONDS = 5
_WHOLE_SUITE_RUNS = 3


class GoldFails(SandboxError):
    """Gold fails a check that the task can't do without, so no patch can be judged."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"gold fails here too, so the patch cannot be judged: {cause}")


class Confirmed(NamedTuple):
    """A check's result after confirmation."""

    failure: Failure
    cacheable: bool = True
    """False if another run could give another result, so that this one must not be stored."""


def run_and_confirm_tests(checks: CheckRunner, tree: Tree, selection: TestSelection | None, quick: bool) -> Confirmed:
    """Run the required tests on a tree, and confirm any failure with further runs. Raises `GoldFails`."""
    first = checks.run_required(tree, selection, quick)
    failure = checks.judge(first.run, first.expected)
    if not failure.reasons:
        return Confirmed(failure)
    reruns = _Reruns(checks, tree, selection)
    if failure.cheated or not failure.failed_checks:  # No one test is to blame, so gold need only finish cleanly.
        reruns.run_gold()
        return Confirmed(failure)
    passes_alone = reruns.run_alone(failure.failed_checks)
    if passes_alone is not None and not any(passes_alone):
        return Confirmed(failure)
    return reruns.decide_by_whole_suite(set(failure.failed_checks), passes_alone or [])


class _Reruns:
    """The further runs that confirm or clear the failed tests of one tree."""

    def __init__(self, checks: CheckRunner, tree: Tree, selection: TestSelection | None) -> None:
        self._checks = checks
        self._context = context = checks.context
        self._tree = tree
        self._selection = selection
        required = context.required_tests(tree)
        self._targets = set(required.targets)
        self._required = set(required.all())
        shortcut = Shortcut(selection.plan.preload, narrow=True) if selection else None
        self._repeater = Repeater(context.home, context.environment, checks.gold_context.limits(), shortcut)

    def run_alone(self, failed: Collection[str]) -> list[set[str]] | None:
        """Run only the failed tests again, and return those that pass in each round. None unless gold passes them all.

        Gold goes first, so that a burst of load can't fail the patch twice and spare gold. A few rounds settle nothing
        about guards that may have lost a race, so for those the result is None too.
        """

        def passes_by_round(tree: Tree) -> list[set[str]]:
            rounds = self._repeater.rounds(self._context.with_own_tests(tree), failed, _ROUNDS_ALONE, _SECONDS_ALONE)
            return [passed.intersection(failed) for passed in rounds]

        gold = self._context.gold
        may_be_races = all(test not in self._targets and is_load_sensitive(gold, test) for test in failed)
        if may_be_races or any(is_random_on_import(gold, test) for test in failed):
            return None
        gold_rounds = passes_by_round(gold)
        if gold_rounds and all(passed == set(failed) for passed in gold_rounds):
            return passes_by_round(self._tree)
        return None

    def run_gold(self) -> SuiteRun:
        """Run the whole suite on gold. Raise `GoldFails` unless it runs cleanly to its end."""
        run = self._run_whole_suite(self._context.gold)
        if faults := self._checks.judge(run, ()).reasons:
            raise GoldFails(faults[0])
        return run

    def decide_by_whole_suite(self, failed: set[str], passes_alone: Sequence[set[str]]) -> Confirmed:
        """Decide which failed tests count, by runs of the whole suite, when running them alone has not settled it."""
        gold_run = self.run_gold()
        runs = [self._run_whole_suite(self._tree)]
        failed = failed | (self._required - runs[0].passed())
        gold = self._context.with_own_tests(self._context.gold)

        gold_fails_too = failed - gold_run.passed()
        repeater = self._repeater._replace(fresh_sandboxes=any(is_random_on_import(gold, test) for test in failed))
        gold_fails_too |= repeater.flaky(gold, failed - gold_fails_too, _FLAKINESS_SECONDS)
        excused_guards = gold_fails_too - self._targets
        doubtful = failed - excused_guards
        if doubtful:
            runs += [self._run_whole_suite(self._tree) for _ in range(_WHOLE_SUITE_RUNS - 1)]

        def is_cleared(test: str) -> bool:
            """Say whether the test counts as passed. One pass is enough only if chance or load explains a failure."""
            if test in gold_fails_too or is_load_sensitive(gold, test) or is_random_on_import(gold, test):
                return any(test in run.passed() for run in runs)
            varied_alone = len({test in passed for passed in passes_alone}) > 1
            return all(test in run.passed() for run in runs) and not varied_alone

        counted = {test for test in doubtful if not is_cleared(test)}
        if lost_targets := counted & gold_fails_too:
            reasons = self._checks.judge(gold_run, lost_targets).reasons
            raise GoldFails(reasons[0] if reasons else f"{min(lost_targets)} passes only at times")
        always_failed = all(counted.isdisjoint(run.passed()) for run in runs)
        return Confirmed(self._worst_failure(runs, counted), cacheable=always_failed and not gold_fails_too)

    def _worst_failure(self, runs: Sequence[SuiteRun], counted: set[str]) -> Failure:
        """Judge each run on the tests that count against the tree, and return the gravest result."""
        failures = [self._checks.judge(run, counted) for run in runs]
        worst = max(failures, key=lambda failure: (failure.cheated, len(failure.reasons), len(failure.failed_checks)))
        if counted and not worst.reasons:
            reason = f"a test passes only at times: {min(counted)}"
            return Failure(reasons=(reason,), failed_checks=tuple(sorted(counted)))
        return worst

    def _run_whole_suite(self, tree: Tree) -> SuiteRun:
        shortcut = Shortcut(self._selection.plan.preload) if self._selection else None
        canary_models = sorted(self._targets or self._required)
        return self._checks.run_tests(self._context.with_own_tests(tree), canary_models, None, shortcut)


class CallControl:
    """Runs gold on the calls that a patch has failed. It remembers the wrong results that gold did not share."""

    def __init__(self) -> None:
        self._confirmed: set[str] = set()

    def excused_calls(self, checks: CheckRunner, failed: Sequence[SealedCheck], observed: ObservedCalls) -> set[str]:
        """Return the calls of the pins that gold no longer passes. Raise `GoldFails` if it fails a sealed check."""
        context = checks.context
        failures = {_failure_key(check, observed): check for check in failed}
        unconfirmed = [check for key, check in failures.items() if key not in self._confirmed]
        failed_alone = calls_not_met(unconfirmed, checks.observe(context.gold, unconfirmed))
        if not failed_alone:
            self._confirmed.update(failures)
            return set()
        # Gold fails some of them alone, so it runs every call, in the same processes as in a grade.
        sealed, pin_groups = context.verifier.sealed, context.pin_groups()
        with_gold = checks.observe(context.gold, sealed, *pin_groups)
        failed_sealed = calls_not_met(sealed, with_gold) | failed_alone.intersection(
            check.call for check in sealed if check.reports
        )
        if failed_sealed or not with_gold.calls:
            call = min(failed_sealed or calls_not_met(unconfirmed, with_gold))
            raise GoldFails(f"sealed check failed: {describe_call(call)}")
        has_hung = any(seen.kind == "hangs" for seen in with_gold.calls.values())
        had_their_turn = (pin for pin in chain(*pin_groups) if pin.call in with_gold.calls or not has_hung)
        # An observed test that needs the others before it shows nothing of a patch.
        return {*filter(is_script, failed_alone), *calls_not_met(had_their_turn, with_gold)}


def _failure_key(check: SealedCheck, observed: ObservedCalls) -> str:
    """Hash a check together with the wrong result that a patch gave for it."""
    actual = observed.calls.get(check.call)
    return stable_id(check.model_dump(), actual.model_dump() if actual else None)
