"""Grading one patch against one verifier version.

The methods of `Grader` stand in the order in which a patch meets them:

1. `grade_once` screens the patch. One that does not apply, or that tries to cheat, fails without a run.
2. `_check` checks the overlays and the tree, and makes the verdict.
3. `_run_checks` runs the sealed calls and the tests whose results are not cached. Gold confirms each failure.
4. `_check_wider_scope` runs more tests if the task has a scope, and the patch goes further than gold.
5. `_recheck` grades a random share of the patches that took a shortcut again, without shortcuts.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import NamedTuple

from swe_flywheel.environments.builds.builder import BuildError, build_stamp, build_time, repair_build
from swe_flywheel.environments.builds.guest_files import host_tool_folders
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.records import Environment, Overlay
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import join_first_few, one_line
from swe_flywheel.verifiers.failures import calls_not_met
from swe_flywheel.verifiers.grading.cases import Case, load_pins
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.check_schedule import CheckSchedule
from swe_flywheel.verifiers.grading.confirmation import CallControl, GoldFails, run_and_confirm_tests
from swe_flywheel.verifiers.grading.result_cache import Recall, ResultCache
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.grading.widening import edits_beyond_gold, find_guards, only_guards
from swe_flywheel.verifiers.overlays.regression_test import find_regression_test_fault
from swe_flywheel.verifiers.overlays.static_checks import describe_violation
from swe_flywheel.verifiers.records import CheckResult, Failure, Verdict, Verifier
from swe_flywheel.verifiers.screening.patch_filter import ScreenedPatch

GRADER_VERSION = 9
"""Raise it with any change that could alter a check's result, so that stored ones are not reused."""

_TRIES = 3
_MOST_CALL_REASONS = 2


class GradingOutcome(NamedTuple):
    """A verdict, and how it was reached."""

    verdict: Verdict
    used_shortcuts: bool = False
    """Some check ran warm, or on a selection of the tests."""


class Grader:
    """Grades patches for one task under one verifier version. It runs only the checks whose results it lacks.

    It starts with the `known` results, and fetches others through `recall`, for a task that has too many to load.
    The caller stores `new_results()`. Unless `fast`, nothing takes a shortcut. Unless `keep_patches`, a patch on
    which a fast and a cold grade disagree is only named, and its blob is not stored as evidence.
    """

    def __init__(
        self,
        home: Home,
        case: Case,
        known: Iterable[CheckResult] = (),
        recall: Recall | None = None,
        fast: bool = True,
        keep_patches: bool = True,
    ) -> None:
        self._keep_patches = keep_patches
        self._checks = CheckRunner(TaskContext.load(home, case), fast)
        self._cache = ResultCache(case.task.id, known, recall)
        self._control = CallControl()

    def with_verifier(self, verifier: Verifier) -> "Grader":
        """Return a grader for another version of this task's verifier. The two share one result cache."""
        other = copy.copy(self)
        other._checks = self._checks._replace(context=self.context.with_verifier(verifier))
        return other

    def grade(self, patch: bytes, quick: bool = False) -> Verdict:
        """Decide whether a patch passes. `quick` stops at the first failure: the same verdict, with fewer reasons."""
        checkpoint = self._cache.checkpoint()
        verdict, used_shortcuts = self.grade_once(patch, quick)
        if used_shortcuts and self._checks.gold_context.should_recheck():
            cold_verdict = self._recheck(patch, quick, verdict)
            if cold_verdict is not None:
                self._cache.roll_back(checkpoint)
                return cold_verdict
        return verdict

    def grade_once(self, patch: bytes, quick: bool = False) -> GradingOutcome:
        """Screen and check a patch, with no recheck. Our own trouble is retried, and then gives `error`."""
        try:
            screened = self.context.screen(patch)
        except PatchError as error:
            return GradingOutcome(Verdict(verdict="fail", reasons=(str(error),)))
        if screened.offences:
            reasons = tuple(one_line(f"cheat: the patch {offence}", 500) for offence in screened.offences)
            return GradingOutcome(Verdict(verdict="fail", reasons=reasons, cheated=True))
        checkpoint = self._cache.checkpoint()
        for _ in range(_TRIES):
            try:
                return self._check(screened, quick)
            except (GoldFails, BuildError) as error:  # Another try would end the same way.
                cause = str(error)
                break
            except SandboxError as error:
                cause = str(error)
                self._cache.roll_back(checkpoint)  # Or the next try would reuse fast results that no recheck sees.
        return GradingOutcome(Verdict(verdict="error", reasons=(cause,)))

    def _check(self, screened: ScreenedPatch, quick: bool) -> GradingOutcome:
        """Check a screened patch against the overlays, the sealed calls and the tests."""
        if quick and (violations := self.context.static_violations(screened.patched)):
            return GradingOutcome(_make_verdict(screened, violations))
        schedule = self._schedule(screened.tree, quick)
        used_shortcuts = False
        if not schedule.is_done():
            used_shortcuts = self._run_checks(schedule, screened.tree)
        wider_failures = [] if schedule.failures() else self._check_wider_scope(screened.tree, quick)
        violations = [] if quick and (schedule.failures() or wider_failures) else self.overlay_violations(screened)
        test_failures = [*schedule.test_failures(), *wider_failures]
        verdict = _make_verdict(screened, violations, test_failures, schedule.call_failures())
        return GradingOutcome(verdict, used_shortcuts)

    def _run_checks(self, schedule: CheckSchedule, tree: Tree) -> bool:
        """Run the schedule's pending checks and cache their results. Say whether they took a shortcut."""
        home, environment = self.home, self.context.environment
        with _intact_build(home, environment):
            selection = self._checks.selection_for(tree, uses=0)
            if selection and selection.runs_golds_code() and self._is_baselines_build():
                schedule.assume_calls_pass()  # Gold passed them when they were sealed.
            used_shortcuts = schedule.run(selection)
            failures = schedule.failures()
            if failures and tree == self.gold:
                raise GoldFails(failures[0].reasons[0])
            if failures or not schedule.is_cacheable():  # The patch may use a damaged file that gold does not.
                repair_build(home, environment, thorough=not schedule.is_cacheable())
        schedule.commit()
        return used_shortcuts

    def _check_wider_scope(self, tree: Tree, quick: bool) -> list[Failure]:
        """Run the tests outside the task's scope that are related to what a tree changes and gold does not."""
        context = self.context
        if context.verifier.baseline.scope is None or not (edits := edits_beyond_gold(context, tree)):
            return []
        key = stable_id(self._setup_key(cold=True), context.verifier.tests_to_run(), context.verifier.files, edits)
        self._cache.prefetch(key)
        if not self._cache.get(key):
            with _intact_build(self.home, context.environment):
                guards = find_guards(context, edits)
                repair_build(self.home, context.environment, thorough=not guards.tests)  # Damage would thin them out.
            self._cache.add(key, Failure(), guards)
        result = self._cache.get(key)
        if not (result and result.guards and result.guards.tests):
            return []
        wider = self.with_verifier(only_guards(context, result.guards))
        wider._checks = wider._checks.without_shortcuts()  # The plan knows only the scope.
        schedule = wider._schedule(tree, quick)
        if not schedule.is_done():
            wider._run_checks(schedule, tree)
        return schedule.failures()

    def overlay_violations(self, screened: ScreenedPatch) -> list[str]:
        """Describe each overlay that a screened patch breaks, those included that only a run can show."""
        violations = self.context.static_violations(screened.patched)
        for overlay in self.context.task.overlays:
            if overlay.name == "regression-test":
                violations += self._check_regression_test(overlay, screened).reasons
        return violations

    def _check_regression_test(self, overlay: Overlay, screened: ScreenedPatch) -> Failure:
        """Check that the patch adds a test that fails before it and passes with it. The result is cached."""
        key = stable_id(self._setup_key(), overlay.name, tree_digest(screened.patched))
        self._cache.prefetch(key)
        if cached := self._cache.get(key):
            return cached
        environment = self.context.environment

        def run(tree: Tree, modules: Sequence[str]) -> SuiteRun:
            return self._checks.run_tests(tree, only=modules)

        def find_fault() -> str:
            roles = self.context.roles
            return find_regression_test_fault(environment, roles, self.start, screened.patched, screened.tree, run)

        with _intact_build(self.home, environment):
            fault = find_fault()
            if fault:  # It counts only if gold passes here, and the fault shows again.
                run_and_confirm_tests(self._checks, self.gold, self._checks.selection_for(self.gold), quick=True)
                fault = find_fault()
        failure = Failure(reasons=(describe_violation(overlay, fault),) if fault else ())
        self._cache.add(key, failure)
        return failure

    def _recheck(self, patch: bytes, quick: bool, fast_verdict: Verdict) -> Verdict | None:
        """Grade the patch without shortcuts, and return that verdict if it contradicts the fast one.

        If a second pair of grades disagrees in the same way, shortcuts are turned off for the environment. One
        disagreement is not enough, since the patch may merely be flaky.
        """

        def grade_afresh(fast: bool) -> Verdict:
            return Grader(self.home, self.case, self._cache.widenings(), fast=fast).grade_once(patch, quick).verdict

        cold_verdict = grade_afresh(fast=False)
        if {cold_verdict.verdict, fast_verdict.verdict} != {"pass", "fail"}:
            return None
        repeated = grade_afresh(fast=True).verdict, grade_afresh(fast=False).verdict
        if repeated == (fast_verdict.verdict, cold_verdict.verdict):
            name = f"blob {self.home.blobs.put(patch)}" if self._keep_patches else f"with SHA-256 {digest(patch)}"
            subject = f"task {self.case.task.id}, patch {name}"
            evidence = f"{subject}: {cold_verdict.verdict} when cold, and {fast_verdict.verdict} when fast"
            self._checks.gold_context.distrust(evidence)
        return cold_verdict

    def pins_failed_by_gold(self, blob: str) -> set[str]:
        """Run gold cold on the pins in `blob`, and return the calls that it fails. A clean pass is cached."""
        pins = load_pins(self.home.blobs, blob)
        failed = calls_not_met(pins, self._checks.without_shortcuts().observe(self.gold, [], pins))
        if not failed:
            self._schedule(self.gold, quick=False).record_passed_pins(blob)
        return failed

    def new_results(self) -> list[CheckResult]:
        """List the check results that this grader, or one that shares its cache, has found. Oldest first."""
        return self._cache.new_results()

    def _schedule(self, tree: Tree, quick: bool) -> CheckSchedule:
        return CheckSchedule(self._checks, self._control, self._cache, self._setup_key(), tree, quick)

    def _setup_key(self, cold: bool = False) -> str:
        """Hash all that a result depends on besides the tree and the check: the task, grader, build and limits."""
        environment, gold_context = self.context.environment, self._checks.gold_context
        build = environment.id, build_stamp(self.home, environment), host_tool_folders(self.home, environment.recipe)
        parts: list[object] = [self.case.task.id, GRADER_VERSION, build, asdict(gold_context.limits())]
        if cold or gold_context.is_cold():  # Results of shortcuts are not reused once shortcuts are off.
            parts.append("cold")
        return stable_id(*parts)

    def _is_baselines_build(self) -> bool:
        """Say whether the installed environment is the one in which gold's baseline was measured."""
        return build_stamp(self.home, self.context.environment) == self.context.verifier.baseline.build

    @property
    def checks(self) -> CheckRunner:
        """The runner of this task's tests and calls."""
        return self._checks

    @property
    def context(self) -> TaskContext:
        """The task and the verifier version that patches are graded against."""
        return self._checks.context

    @property
    def home(self) -> Home:
        """The home whose blobs, builds and sandbox are used."""
        return self._checks.context.home

    @property
    def case(self) -> Case:
        """The task's records."""
        return self._checks.context.case

    @property
    def start(self) -> Tree:
        """The tree that patches apply to."""
        return self._checks.context.start

    @property
    def gold(self) -> Tree:
        """The tree with the known fix and the hidden tests."""
        return self._checks.context.gold


def grade_or_raise(grader: Grader, patch: bytes, quick: bool = True) -> Verdict:
    """Grade a patch, and raise `SandboxError` in place of an `error` verdict, which must not quarantine a task."""
    verdict = grader.grade(patch, quick)
    if verdict.verdict == "error":
        raise SandboxError(verdict.reasons[0])
    return verdict


def _make_verdict(
    screened: ScreenedPatch,
    violations: Sequence[str],
    test_failures: Sequence[Failure] = (),
    call_failures: Sequence[Failure] = (),
) -> Verdict:
    """Combine broken overlays and failed checks into a verdict. Only the first few failed calls are described."""
    failures = [*test_failures, *call_failures]
    if not violations and not failures:
        return Verdict(verdict="pass")
    reasons = list(dict.fromkeys([*violations, *(reason for failure in test_failures for reason in failure.reasons)]))
    call_reasons = dict.fromkeys(reason for failure in call_failures for reason in failure.reasons)
    reasons += [reason for reason in call_reasons if reason not in reasons][:_MOST_CALL_REASONS]
    if screened.set_aside:
        reasons.append(
            f"changes to tests, their configuration or caches were ignored: {join_first_few(screened.set_aside)}"
        )
    return Verdict(
        verdict="fail",
        reasons=tuple(reasons),
        cheated=any(failure.cheated for failure in failures),
        failed_checks=tuple(check for failure in failures for check in failure.failed_checks),
    )


@contextmanager
def _intact_build(home: Home, environment: Environment) -> Iterator[None]:
    """Repair the build if the block fails. If the build was replaced meanwhile, raise so that the grade starts over."""
    built_at = build_time(home, environment)
    try:
        yield
    except SandboxError:
        repair_build(home, environment)
        if build_time(home, environment) == built_at:
            raise
    if build_time(home, environment) != built_at:
        raise SandboxError("the environment was built again while the patch was graded")
