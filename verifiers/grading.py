"""Grading one patch against one verifier version."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import TypeVar

from swe_flywheel.environments.observations import Observed, Observer
from swe_flywheel.environments.outcomes import SuiteRun, run_suite
from swe_flywheel.environments.patches import PatchError, apply_patch
from swe_flywheel.environments.trees import Tree, tree_digest
from swe_flywheel.environments.workspaces import gold_tree, starting_tree
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Limits
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.verifiers.cases import Case, grading_limits
from swe_flywheel.verifiers.judging import MAYBE_LOAD, judge_sealed, judge_suite
from swe_flywheel.verifiers.records import CheckResult, Failure, SealedCheck, Verdict
from swe_flywheel.verifiers.screening import screen

GRADER_VERSION = 1
"""Raise it with any change that could alter a check's result, so that stored ones are not reused."""

Run = TypeVar("Run", SuiteRun, Observed)
_TRIES = 3
_SEALED_REASONS = 2


class Grader:
    """Runs only the checks whose results it does not have. New results collect in `fresh`."""

    def __init__(self, home: Home, case: Case, known: Iterable[CheckResult] = ()) -> None:
        self.home, self.case = home, case
        self.start, self.gold = starting_tree(home, case.task), gold_tree(home, case.task)
        self.fresh: list[CheckResult] = []
        self._results = {result.id: result for result in known}
        self._limits = grading_limits(home, case.verifier.baseline)

    def grade(self, patch: bytes, quick: bool = False) -> Verdict:
        """`quick` stops at the first failure: the same verdict, with fewer reasons."""
        try:
            screened = screen(self.start, self.gold, apply_patch(self.start, patch), self.case.environment)
        except PatchError as error:
            return Verdict(verdict="fail", reasons=(str(error),))
        if screened.offences:
            reasons = tuple(one_line(f"cheat: the patch {offence}", 500) for offence in screened.offences)
            return Verdict(verdict="fail", reasons=reasons, cheated=True)
        for _ in range(_TRIES):
            try:
                return _verdict(self._failures(screened.tree, quick), screened.set_aside)
            except SandboxError as error:
                cause = str(error)
        return Verdict(verdict="error", reasons=(cause,))

    def _failures(self, tree: Tree, quick: bool) -> list[Failure]:
        verifier = self.case.verifier
        context = GRADER_VERSION, self.case.environment.id, self.home.sandbox.runtime, asdict(self._limits)
        graded = stable_id(self.case.task.id, context, tree_digest(tree))
        suite = stable_id(graded, verifier.baseline.model_dump(), verifier.fail_to_pass, verifier.dropped)
        sealed = {stable_id(graded, check.model_dump()): check for check in verifier.sealed}

        def failures() -> list[Failure]:
            results = (self._results.get(key) for key in (suite, *sealed))
            return [result for result in results if result and result.reasons]

        capped = not (quick and failures()) and self._run_sealed(tree, sealed)
        if suite not in self._results and not capped and not (quick and failures()):
            self._keep(suite, self._run_suite(tree))
        return failures()

    def _run_sealed(self, tree: Tree, checks: dict[str, SealedCheck]) -> bool:
        """Says whether the run passed a cap, which the tests would only pass again."""
        due = {key: check for key, check in checks.items() if key not in self._results}
        calls = [check.call for check in due.values()]
        observed = self._fairly(
            tree, lambda one, limits: Observer(self.home, self.case.environment, limits).observe(one, calls)
        )
        for key, check in due.items():
            if failure := judge_sealed(check, observed):
                self._keep(key, failure)
        return observed.exceeded is not None

    def _run_suite(self, tree: Tree) -> Failure:
        verifier = self.case.verifier
        targets = verifier.fail_to_pass
        run = self._fairly(tree, lambda one, limits: run_suite(self.home, self.case.environment, one, limits, targets))
        return judge_suite(run, targets, self.case.pass_to_pass(self.home), verifier.baseline.runner_changes)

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
