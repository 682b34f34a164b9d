"""Grading one patch against one verifier version."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache, partial

from swe_flywheel.environments.builds.builder import BuildError, build_stamp, build_time, mend_build
from swe_flywheel.environments.builds.guest_files import tools_for
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_calls import Observed
from swe_flywheel.environments.execution.run_tests import SuiteRun
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.environments.patches.unified_diff import PatchError
from swe_flywheel.environments.records import Overlay
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.verifiers.grading.cases import Case, load_pins
from swe_flywheel.verifiers.grading.check_runner import Checks
from swe_flywheel.verifiers.grading.check_schedule import CheckSchedule
from swe_flywheel.verifiers.grading.confirmation import CallControl, GoldFails, confirmed_suite
from swe_flywheel.verifiers.grading.result_cache import Recall, Results
from swe_flywheel.verifiers.overlays.regression_test import regression_test_fault
from swe_flywheel.verifiers.overlays.static_checks import PatchedTree, breach, told
from swe_flywheel.verifiers.records import CheckResult, Failure, SealedCheck, Verdict
from swe_flywheel.verifiers.screening.patch_filter import Screened, screen_patch

GRADER_VERSION = 4
"""Raise it with any change that could alter a check's result, so that stored ones are not reused."""

_TRIES = 3
_SEALED_REASONS = 2


class Grader:
    """Runs only the checks whose results it does not have. New results collect in `fresh`."""

    def __init__(
        self, home: Home, case: Case, known: Iterable[CheckResult] = (), recall: Recall | None = None, fast: bool = True
    ) -> None:
        """`recall` looks results up by id, where a task may have too many to load. Unless `fast`, all runs cold."""
        self.home, self.case, self._fast = home, case, fast
        self.start, self.gold = starting_tree(home, case.task), gold_tree(home, case.task)
        self.roles = case.roles(home)
        self._results = Results(case.task.id, known, recall)
        self.fresh = self._results.fresh
        self._control = CallControl()
        self._screened = lru_cache(maxsize=64)(self._screen)
        self.hurried = False
        """Whether the last grade took a shortcut."""

    @property
    def checks(self) -> Checks:
        return Checks(self.case, self.case.ground(self.home)._replace(fast=self._fast), self.gold)

    def grade(self, patch: bytes, quick: bool = False) -> Verdict:
        """`quick` stops at the first failure: the same verdict, with fewer reasons."""
        self.hurried, kept = False, len(self.fresh)
        verdict = self._grade(patch, quick)
        if not (self.hurried and self.checks.ground.draws_recheck()):
            return verdict
        if (cold := self._disputed(patch, quick, verdict)) is None:
            return verdict
        del self.fresh[kept:]
        return cold

    def _disputed(self, patch: bytes, quick: bool, verdict: Verdict) -> Verdict | None:
        """The cold verdict, if it differs twice over. A patch that is merely flaky says nothing about the shortcuts."""

        def again(fast: bool) -> Verdict:
            return Grader(self.home, self.case, fast=fast)._grade(patch, quick)

        cold = again(fast=False)
        if {cold.verdict, verdict.verdict} != {"pass", "fail"}:
            return None
        if (again(fast=True).verdict, again(fast=False).verdict) == (verdict.verdict, cold.verdict):
            named = f"task {self.case.task.id}, patch blob {self.home.blobs.put(patch)}"
            self.checks.ground.distrust(f"{named}: {cold.verdict} when cold, and {verdict.verdict} when fast")
        return cold

    def _grade(self, patch: bytes, quick: bool) -> Verdict:
        try:
            patched, screened = self._screened(patch)
        except PatchError as error:
            return Verdict(verdict="fail", reasons=(str(error),))
        if screened.offences:
            reasons = tuple(one_line(f"cheat: the patch {offence}", 500) for offence in screened.offences)
            return Verdict(verdict="fail", reasons=reasons, cheated=True)
        for _ in range(_TRIES):
            try:
                return _verdict(self._all_failures(patched, screened.tree, quick), screened.set_aside)
            except (GoldFails, BuildError) as error:
                return Verdict(verdict="error", reasons=(str(error),))
            except SandboxError as error:
                cause = str(error)
        return Verdict(verdict="error", reasons=(cause,))

    def breaches(self, patched: Tree) -> list[str]:
        """The overlays that reading the patch shows it to break."""
        submission = PatchedTree(self.start, patched, self.roles)
        return [found for overlay in self.case.task.overlays if (found := breach(overlay, submission))]

    def broken_overlays(self, patched: Tree, tree: Tree) -> list[str]:
        """Those too that only a run shows. `tree` is the one that is graded."""
        running = [overlay for overlay in self.case.task.overlays if overlay.name == "regression-test"]
        return [*self.breaches(patched), *(r for one in running for r in self._regression(one, patched, tree).reasons)]

    def _all_failures(self, patched: Tree, tree: Tree, quick: bool) -> list[Failure]:
        if quick and (found := self.breaches(patched)):
            return [Failure(reasons=tuple(found))]
        failures = self._failures(tree, quick)
        broken = [] if quick and failures else self.broken_overlays(patched, tree)
        return [Failure(reasons=tuple(broken)), *failures] if broken else failures

    def _is_rebuilt(self) -> bool:
        return build_stamp(self.home, self.case.environment) != self.case.verifier.baseline.build

    def _regression(self, overlay: Overlay, patched: Tree, tree: Tree) -> Failure:
        def run(one: Tree, modules: Sequence[str]) -> SuiteRun:
            return self.run_tests(one, only=modules)

        self._results.look_up(key := stable_id(self._context(), overlay.name, tree_digest(patched)))
        if key not in self._results:
            find_fault = partial(regression_test_fault, self.case.environment, self.start, patched, tree, run)
            with self._in_a_whole_build():
                if fault := find_fault():  # It counts if gold passes here, and the fault shows again.
                    confirmed_suite(self.checks, self.gold, self.checks.route(self.gold), quick=True)
                    fault = find_fault()
            self._results.keep(key, Failure(reasons=(told(overlay, fault),) if fault else ()))
        return self._results[key]

    def _context(self) -> str:
        """Results of shortcuts are not reused once those are off."""
        environment, ground = self.case.environment, self.checks.ground
        build = environment.id, build_stamp(self.home, environment), tools_for(self.home, environment.recipe)
        return stable_id(
            self.case.task.id, GRADER_VERSION, build, asdict(ground.limits()), *["cold"] * ground.is_cold()
        )

    def _agenda(self, tree: Tree, quick: bool = False) -> CheckSchedule:
        return CheckSchedule(self.checks, self._control, self._results, self._context(), tree, quick)

    def _failures(self, tree: Tree, quick: bool) -> list[Failure]:
        if (agenda := self._agenda(tree, quick)).is_done():
            return agenda.failures()
        with self._in_a_whole_build():
            route = self.checks.route(tree)
            self.hurried |= route is not None
            if route and route.runs_golds_code() and not self._is_rebuilt():
                agenda.grant_calls()  # Gold passed them when they were sealed.
            agenda.run(route)
            if tree == self.gold and (failures := agenda.failures()):
                raise GoldFails(failures[0].reasons[0])
            if agenda.failures() or not agenda.is_lasting():  # The patch may use a file that gold does not.
                mend_build(self.home, self.case.environment, thorough=not agenda.is_lasting())
        agenda.keep()
        return agenda.failures()

    @contextmanager
    def _in_a_whole_build(self) -> Iterator[None]:
        """Check the build after an error. If anyone has replaced it meanwhile, have the grade start over."""
        home, environment = self.home, self.case.environment
        built = build_time(home, environment)
        try:
            yield
        except SandboxError:
            mend_build(home, environment)
            if build_time(home, environment) == built:
                raise
        if build_time(home, environment) != built:
            raise SandboxError("the environment was built again while the patch was graded")

    def observe(self, tree: Tree, sealed: Iterable[SealedCheck], *pins: Sequence[SealedCheck]) -> Observed:
        return self.checks.observe(tree, sealed, *pins)

    def run_tests(self, tree: Tree, targets: Sequence[str] = (), only: Sequence[str] | None = None) -> SuiteRun:
        return self.checks.run_tests(tree, targets, only)

    def missed_by_gold(self, name: str) -> set[str]:
        """The calls of these pins that gold fails. If there are none, that result is kept."""
        pins = load_pins(self.home.blobs, name)
        seen = self.checks.cold().observe(self.gold, [], pins).calls
        if not (
            missed := {
                one.call for one in pins if one.call not in seen or not one.but(lenient=False).accepts(seen[one.call])
            }
        ):
            self._agenda(self.gold).grant_pins(name)
        return missed

    def graded_tree(self, patch: bytes) -> Tree:
        return self._screened(patch)[1].tree

    def screened(self, patch: bytes) -> Screened:
        """Raises `PatchError`."""
        return self._screened(patch)[1]

    def _screen(self, patch: bytes) -> tuple[Tree, Screened]:
        screened = screen_patch(self.start, self.gold, patch, self.case.environment, self.roles)
        return screened.patched, screened

    def with_own_tests(self, tree: Tree) -> Tree:
        """With the files that this version has relaxed or added."""
        return self.checks.with_own_tests(tree)

    def required_tests(self, tree: Tree) -> tuple[list[str], list[str]]:
        """The targets and the others."""
        return self.checks.required_tests(tree)

    def is_sealed(self, check: str) -> bool:
        """Whether a failed check is a call, and not a test."""
        return any(one.call == check for one in self.case.sealed_checks(self.home))


def _verdict(failures: list[Failure], set_aside: list[str]) -> Verdict:
    if not failures:
        return Verdict(verdict="pass")
    reasons = list(dict.fromkeys(reason for failure in failures for reason in failure.reasons))
    sealed = [reason for reason in reasons if reason.startswith("sealed check")]
    reasons = [reason for reason in reasons if reason not in sealed[_SEALED_REASONS:]]
    if set_aside:
        reasons.append(f"changes to tests, their configuration or caches were ignored: {some(set_aside)}")
    return Verdict(
        verdict="fail",
        reasons=tuple(reasons),
        cheated=any(failure.cheated for failure in failures),
        failed_checks=tuple(check for failure in failures for check in failure.failed_checks),
    )


def decided(grader: Grader, patch: bytes, quick: bool = True) -> Verdict:
    """A `pass` or a `fail`. Our own error must not quarantine a task."""
    verdict = grader.grade(patch, quick)
    if verdict.verdict == "error":
        raise SandboxError(verdict.reasons[0])
    return verdict
