"""Confirming that a failure is the patch's doing, before it becomes a reward or is stored.

Gold is the control. What gold fails too, here and now, is the doing of the machine, the date or chance: such a guard is
not held against the patch, and such a target makes the verdict `error`.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from swe_flywheel.environments.execution.run_calls import Observed
from swe_flywheel.environments.execution.run_tests import Shortcut, SuiteRun
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.baselines.unstable_tests import Repeater, draws_on_import, may_feel_load
from swe_flywheel.verifiers.grading.check_runner import Checks
from swe_flywheel.verifiers.grading.selective_run import TestSelection
from swe_flywheel.verifiers.records import Failure, SealedCheck

_FEW_ROUNDS, _FEW_SECONDS = 3, 0.1
_FLAKY_SECONDS = 5
_RERUNS = 3


class GoldFails(SandboxError):
    """Gold fails a check that the task can't do without, so no patch can be judged."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"gold fails here too, so the patch cannot be judged: {cause}")


class Confirmed(NamedTuple):
    failure: Failure
    lasting: bool = True
    """False if another run could come to something else, so that the result must not be stored."""


def confirmed_suite(checks: Checks, tree: Tree, route: TestSelection | None, quick: bool) -> Confirmed:
    """Run the required tests, and confirm any failure."""
    first = checks.run_required(tree, route, quick)
    failure = checks.judge(first.run, first.expected)
    if not failure.reasons:
        return Confirmed(failure)
    trial = _Trial(checks, tree, route)
    if failure.cheated or not failure.failed_checks:
        trial.run_gold()
        return Confirmed(failure)
    rounds = trial.run_failed_again(failure.failed_checks)
    if rounds is not None and not any(rounds):
        return Confirmed(failure)
    return trial.weigh(set(failure.failed_checks), rounds or [])


class _Trial:
    """The further runs that one tree's failure calls for."""

    def __init__(self, checks: Checks, tree: Tree, route: TestSelection | None) -> None:
        self._checks, self._tree, self._route = checks, tree, route
        targets, others = checks.required_tests(tree)
        self._targets, self._required = set(targets), {*targets, *others}
        ground, shortcut = checks.ground, route and Shortcut(route.plan.warmth, narrow=True)
        self._repeater = Repeater(ground.home, ground.environment, ground.limits(), shortcut)

    def run_failed_again(self, failed: Collection[str]) -> list[set[str]] | None:
        """Which of the failed tests pass when they run again alone, round by round. None unless gold passes them all.

        Gold goes first, so that a burst of load can't fail the patch twice and spare gold.
        """

        def rounds(tree: Tree) -> list[set[str]]:
            found = self._repeater.rounds(self._checks.with_own_tests(tree), failed, _FEW_ROUNDS, _FEW_SECONDS)
            return [passed.intersection(failed) for passed in found]

        if any(draws_on_import(self._checks.gold, test) for test in failed):
            return None
        with_gold = rounds(self._checks.gold)
        return rounds(self._tree) if with_gold and all(passed == set(failed) for passed in with_gold) else None

    def run_gold(self) -> SuiteRun:
        """The whole suite, which must at least run to its end."""
        run = self._run_whole(self._checks.gold)
        if faults := self._checks.judge(run, ()).reasons:
            raise GoldFails(faults[0])
        return run

    def weigh(self, failed: set[str], alone: Sequence[set[str]]) -> Confirmed:
        """Decide by runs of the whole suite, where running the failed tests `alone` has not."""
        checks, gold_run, runs = self._checks, self.run_gold(), [self._run_whole(self._tree)]
        failed = failed | (self._required - runs[0].passed())
        gold = checks.with_own_tests(checks.gold)
        shared = failed - gold_run.passed()
        repeater = self._repeater._replace(afresh=any(draws_on_import(gold, test) for test in failed))
        shared |= repeater.flaky(gold, failed - shared, _FLAKY_SECONDS)
        doubtful = failed - (shared - self._targets)
        runs += [self._run_whole(self._tree) for _ in range(_RERUNS - 1) if doubtful]

        def is_cleared(test: str) -> bool:
            """Unless chance or load can explain it, a test that the patch passes only at times is failed."""
            if test in shared or may_feel_load(gold, test) or draws_on_import(gold, test):
                return any(test in run.passed() for run in runs)
            flickers = len({test in passed for passed in alone}) > 1
            return all(test in run.passed() for run in runs) and not flickers

        held = {test for test in doubtful if not is_cleared(test)}
        if lost := held & shared:
            raise GoldFails(next(iter(checks.judge(gold_run, lost).reasons), f"{min(lost)} passes only at times"))
        failures = [checks.judge(run, held) for run in runs]
        worst = max(failures, key=lambda failure: (failure.cheated, len(failure.reasons), len(failure.failed_checks)))
        if held and not worst.reasons:
            worst = Failure(reasons=(f"a test passes only at times: {min(held)}",), failed_checks=tuple(sorted(held)))
        return Confirmed(worst, lasting=not shared and all(held.isdisjoint(run.passed()) for run in runs))

    def _run_whole(self, tree: Tree) -> SuiteRun:
        shortcut = self._route and Shortcut(self._route.plan.warmth)
        models = sorted(self._targets or self._required)
        return self._checks.run_tests(self._checks.with_own_tests(tree), models, None, shortcut)


class CallControl:
    """Runs gold on the calls that a patch has failed. It remembers which wrong results gold did not share."""

    def __init__(self) -> None:
        self._confirmed: set[str] = set()

    def excused(self, checks: Checks, failed: Sequence[SealedCheck], observed: Observed) -> set[str]:
        """The calls of the pins that gold no longer passes. Raises `GoldFails` if that is so of a sealed check."""
        results = {
            stable_id(check.model_dump(), (seen := observed.calls.get(check.call)) and seen.model_dump()): check
            for check in failed
        }
        due = [check for key, check in results.items() if key not in self._confirmed]
        if not _missed(due, checks.observe(checks.gold, due)):
            self._confirmed.update(results)
            return set()
        sealed, pins = checks.case.verifier.sealed, checks.pins()
        with_gold = checks.observe(checks.gold, sealed, *pins)
        if (missed := _missed(sealed, with_gold)) or not with_gold.calls:
            call = min(missed or _missed(due, with_gold))
            raise GoldFails(f"sealed check failed: {one_line(call.splitlines()[-1], 160)}")
        return set().union(*(_missed(group, with_gold) for group in pins))


def _missed(checks: Sequence[SealedCheck], observed: Observed) -> set[str]:
    seen = observed.calls
    return {
        check.call
        for check in checks
        if check.call not in seen or not check.but(lenient=False).accepts(seen[check.call])
    }
