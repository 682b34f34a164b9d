"""Grading one patch against one verifier version."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import lru_cache
from typing import TypeVar

from swe_flywheel.environments.builds import build_stamp
from swe_flywheel.environments.excerpts import definition_of
from swe_flywheel.environments.observations import Observed
from swe_flywheel.environments.outcomes import SuiteRun, run_suite
from swe_flywheel.environments.patches import PatchError, apply_patch
from swe_flywheel.environments.records import Overlay
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.trees import Tree, content, tree_digest, with_changes
from swe_flywheel.environments.workspaces import gold_tree, starting_tree
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File, Limits
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.verifiers.cases import Case, grading_limits, load_pins
from swe_flywheel.verifiers.judging import MAYBE_LOAD, judge_pins, judge_sealed, judge_suite
from swe_flywheel.verifiers.overlays import Submission, breach, told
from swe_flywheel.verifiers.records import CheckResult, Failure, SealedCheck, Verdict
from swe_flywheel.verifiers.regression import regression_test_fault
from swe_flywheel.verifiers.screening import Screened, screen

GRADER_VERSION = 2
"""Raise it with any change that could alter a check's result, so that stored ones are not reused."""

Run = TypeVar("Run", SuiteRun, Observed)
Recall = Callable[[list[str]], Iterable[CheckResult]]
_TRIES = 3
_SEALED_REASONS = 2
_TIMING = re.compile(r"\b(sleep|perf_counter|monotonic|time\.time|timeit|default_timer)\(|\btimeout\b")


class Grader:
    """Runs only the checks whose results it does not have. New results collect in `fresh`."""

    def __init__(self, home: Home, case: Case, known: Iterable[CheckResult] = (), recall: Recall | None = None) -> None:
        """`recall` looks results up by id, where a task may have too many to load."""
        self.home, self.case, self._recall = home, case, recall
        self.start, self.gold = starting_tree(home, case.task), gold_tree(home, case.task)
        self.fresh: list[CheckResult] = []
        self._results = {result.id: result for result in known}
        self._screened = lru_cache(maxsize=64)(self._screen)
        self._limits = grading_limits(home, case.verifier.baseline)

    def grade(self, patch: bytes, quick: bool = False) -> Verdict:
        """`quick` stops at the first failure: the same verdict, with fewer reasons."""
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
            except SandboxError as error:
                cause = str(error)
        return Verdict(verdict="error", reasons=(cause,))

    def breaches(self, patched: Tree) -> list[str]:
        """The overlays that reading the patch shows it to break."""
        submission = Submission(self.start, patched, Roles(self.case.environment.recipe))
        return [found for overlay in self.case.task.overlays if (found := breach(overlay, submission))]

    def broken_overlays(self, patched: Tree, tree: Tree) -> list[str]:
        """Those too that only a run shows. `tree` is the one that is graded."""
        running = [overlay for overlay in self.case.task.overlays if overlay.name == "regression-test"]
        return [*self.breaches(patched), *(r for one in running for r in self._regression(one, patched, tree).reasons)]

    def _all_failures(self, patched: Tree, tree: Tree, quick: bool) -> list[Failure]:
        if quick and (found := self.breaches(patched)):
            return [Failure(reasons=tuple(found))]
        if failures := self._failures(tree, quick):
            self._confirm_environment()
        broken = [] if quick and failures else self.broken_overlays(patched, tree)
        return [Failure(reasons=tuple(broken)), *failures] if broken else failures

    def _confirm_environment(self) -> None:
        """In another build than the one that admitted the task, a failure counts only if gold still passes."""
        rebuilt = build_stamp(self.home, self.case.environment) != self.case.verifier.baseline.build
        if rebuilt and (failures := self._failures(self.gold, quick=True)):
            cause = failures[0].reasons[0]
            raise SandboxError(f"the environment was built again, and gold no longer passes in it: {cause}")

    def _regression(self, overlay: Overlay, patched: Tree, tree: Tree) -> Failure:
        def run(one: Tree, modules: Sequence[str]) -> SuiteRun:
            return self.run_tests(one, only=modules)

        self._look_up(key := stable_id(self._context(), overlay.name, tree_digest(patched)))
        if key not in self._results:
            fault = regression_test_fault(self.case.environment, self.start, patched, tree, run)
            self._keep(key, Failure(reasons=(told(overlay, fault),) if fault else ()))
        return self._results[key]

    def _context(self) -> str:
        environment = self.case.environment
        build = environment.id, build_stamp(self.home, environment)
        return stable_id(self.case.task.id, GRADER_VERSION, build, asdict(self._limits))

    def _failures(self, tree: Tree, quick: bool) -> list[Failure]:
        verifier = self.case.verifier
        graded = stable_id(self._context(), tree_digest(tree))
        tests = verifier.model_dump(include={"baseline", "fail_to_pass", "dropped", "files", "added", "waivers"})
        suite = stable_id(graded, tests)
        sealed = {stable_id(graded, check.model_dump()): check for check in verifier.sealed}
        pins = {stable_id(graded, name): name for name in verifier.pins}
        self._look_up(suite, *sealed, *pins)

        def failures() -> list[Failure]:
            results = (self._results.get(key) for key in (suite, *sealed, *pins))
            return [result for result in results if result and result.reasons]

        capped = not (quick and failures()) and self._run_sealed(tree, sealed, pins)
        if suite not in self._results and not capped and not (quick and failures()):
            self._keep(suite, self._run_suite(tree))
        return failures()

    def _run_sealed(self, tree: Tree, checks: dict[str, SealedCheck], pins: dict[str, str]) -> bool:
        """Says whether the run passed a cap, which the tests would only pass again."""
        due = {key: check for key, check in checks.items() if key not in self._results}
        groups = {key: load_pins(self.home.blobs, name) for key, name in pins.items() if key not in self._results}
        observed = self.observe(tree, due.values(), *groups.values())
        for key, check in due.items():
            if failure := judge_sealed(check, observed):
                self._keep(key, failure)
        for key, group in groups.items():
            if failure := judge_pins(group, observed):
                self._keep(key, failure)
        return observed.exceeded is not None

    def observe(self, tree: Tree, sealed: Iterable[SealedCheck], *pins: Sequence[SealedCheck]) -> Observed:
        """Each group of pins has a process, so that its results do not depend on the others."""
        sensitive = (one for group in pins for one in group if one.expected and one.expected.sensitive)
        alone = dict.fromkeys(one.call for one in (*sealed, *sensitive))
        shared = [[one.call for one in group if not (one.expected and one.expected.sensitive)] for group in pins]
        observer = self.case.observer(self.home)
        return self._fairly(tree, lambda one, limits: observer._replace(limits=limits).observe(one, [*alone], *shared))

    def _run_suite(self, tree: Tree) -> Failure:
        (targets, others), tree = self.required_tests(tree), self.with_own_tests(tree)
        for _ in range(_TRIES):
            run = self.run_tests(tree, targets or others)
            failure = judge_suite(run, targets, others, self.case.verifier.baseline.runner_changes)
            # Load must not become reward, and a test that watches the clock can fail of it.
            if failure.cheated or not failure.failed_checks or not all(map(self._is_timed, failure.failed_checks)):
                break
        return failure

    def run_tests(self, tree: Tree, targets: Sequence[str] = (), only: Sequence[str] | None = None) -> SuiteRun:
        environment, slow = self.case.environment, self.case.verifier.baseline.too_slow
        return self._fairly(
            tree, lambda one, limits: run_suite(self.home, environment, one, limits, targets, only, without=slow)
        )

    def missed_by_gold(self, name: str) -> set[str]:
        """The calls of these pins that gold fails. If there are none, that result is kept."""
        pins = load_pins(self.home.blobs, name)
        seen = self.observe(self.gold, [], pins).calls
        if not (
            missed := {
                one.call for one in pins if one.call not in seen or not one.but(lenient=False).accepts(seen[one.call])
            }
        ):
            self._keep(stable_id(stable_id(self._context(), tree_digest(self.gold)), name), Failure())
        return missed

    def graded_tree(self, patch: bytes) -> Tree:
        return self._screened(patch)[1].tree

    def _screen(self, patch: bytes) -> tuple[Tree, Screened]:
        patched = apply_patch(self.start, patch)
        return patched, screen(self.start, self.gold, patched, self.case.environment)

    def with_own_tests(self, tree: Tree) -> Tree:
        """With the files that this version has relaxed or added."""
        files = self.case.verifier.files
        return (
            with_changes(tree, {path: File(self.home.blobs.get(name)) for path, name in files.items()})
            if files
            else tree
        )

    def required_tests(self, tree: Tree) -> tuple[list[str], list[str]]:
        """The targets and the others."""
        waived = set(self.case.verifier.dropped)
        for key, tests in self.case.verifier.waivers.items():
            path, _, name = key.rpartition("::")
            waived |= set() if re.search(rb"\b%b\b" % name.encode(), content(tree, path)) else set(tests)
        targets, others = self.case.verifier.fail_to_pass, self.case.pass_to_pass(self.home)
        return [test for test in targets if test not in waived], [test for test in others if test not in waived]

    def is_sealed(self, check: str) -> bool:
        """Whether a failed check is a call, and not a test."""
        return any(one.call == check for one in self.case.sealed_checks(self.home))

    def _is_timed(self, test: str) -> bool:
        function = definition_of(self.gold, test)
        return bool(function and _TIMING.search(ast.unparse(function.node)))

    def _fairly(self, tree: Tree, run: Callable[[Tree, Limits], Run]) -> Run:
        """Load must not become reward: what the machine may have caused is tried again beside gold."""
        result = run(tree, self._limits)
        if result.exceeded not in MAYBE_LOAD:
            return result
        with ThreadPoolExecutor(1) as pool:
            gold = pool.submit(run, self.gold, replace(self._limits, wall_seconds=self._limits.wall_seconds / 2))
            result = run(tree, self._limits)
        if result.exceeded in MAYBE_LOAD and gold.result().exceeded:
            raise SandboxError("the machine is too busy: gold did not finish in time either")
        return result

    def _look_up(self, *keys: str) -> None:
        if self._recall and (due := [key for key in keys if key not in self._results]):
            self._results |= {result.id: result for result in self._recall(due)}

    def _keep(self, key: str, failure: Failure) -> None:
        self._results[key] = CheckResult(id=key, task=self.case.task.id, **failure.model_dump())
        self.fresh.append(self._results[key])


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
