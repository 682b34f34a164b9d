"""Running a verifier's tests and sealed calls on a tree, so that neither load nor a shortcut changes the result."""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeVar

from swe_flywheel.environments.execution.run_calls import ObservedCalls
from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import Limits
from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.failures import MAYBE_LOAD, judge_suite
from swe_flywheel.verifiers.grading.selective_run import SelectiveRun, TestSelection, select_tests
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.records import Failure, SealedCheck, unmet_checks

Run = TypeVar("Run", SuiteRun, ObservedCalls)

MOST_SECOND_CHANCES = 2
"""If no more observed tests than this fail, they run again. With more, that would be a second guess for a forger."""


def calls_by_process(sealed: Iterable[SealedCheck], *pin_groups: Sequence[SealedCheck]) -> list[list[str]]:
    """Sort the checks' calls by how they run. Each call of the first list runs alone; each later list shares a process.

    A group of pins has its own process, so that its result depends on no other group. A pin that gold showed to be
    sensitive to earlier calls runs alone.
    """
    alone = [check.call for check in sealed]
    shared: list[list[str]] = []
    for group in pin_groups:
        shared.append([])
        for pin in group:
            if pin.expected and pin.expected.sensitive:
                alone.append(pin.call)
            else:
                shared[-1].append(pin.call)
    return [list(dict.fromkeys(alone)), *shared]


class CheckRunner(NamedTuple):
    """Runs one task's tests and calls in sandboxes. It caches nothing, and confirms no failure."""

    context: TaskContext
    fast: bool = True
    """Whether shortcuts are allowed: warm processes, and running only the tests that a change can affect."""

    @property
    def gold_context(self) -> GoldContext:
        """The gold tree's limits, and its plan for fast runs."""
        return self.context.case.gold_context(self.context.home)._replace(fast=self.fast)

    def without_shortcuts(self) -> "CheckRunner":
        """Return a runner that starts every process cold and runs whole suites."""
        return self._replace(fast=False)

    def selection_for(self, tree: Tree, uses: int = 1) -> TestSelection | None:
        """Work out which shortcuts the tree's tests may take. None means that they run cold."""
        return select_tests(self.gold_context, tree, uses)

    def observe(
        self,
        tree: Tree,
        sealed: Iterable[SealedCheck],
        *pin_groups: Sequence[SealedCheck],
        first_pins: int | None = None,
    ) -> ObservedCalls:
        """Run the checks' calls on a tree, and return what each did. With `first_pins`, stop after that many pins."""
        sealed = list(sealed)
        alone, *shared = calls_by_process(sealed, *pin_groups)
        most_calls = None if first_pins is None else len(alone) + first_pins
        observer = self.gold_context.observer()._replace(repeats=bool(pin_groups), first=most_calls)

        def run(subject: Tree, limits: Limits) -> ObservedCalls:
            return observer._replace(limits=limits).observe(subject, alone, *shared)

        observed = self._run_retrying_under_load(tree, run)
        # Observed tests share a process, so a stray failure counts only if it also happens without those that passed.
        failed = [check.call for check in unmet_checks(chain(sealed, *pin_groups), observed.calls) if check.reports]
        if observed.was_cut_short() or not 0 < len(failed) <= MOST_SECOND_CHANCES:
            return observed

        def run_failed(subject: Tree, limits: Limits) -> ObservedCalls:
            return observer._replace(limits=limits).observe(subject, failed[::-1])

        return observed._replace(calls=observed.calls | self._run_retrying_under_load(tree, run_failed).calls)

    def run_tests(
        self,
        tree: Tree,
        targets: Sequence[str] = (),
        only: Sequence[str] | None = None,
        shortcut: Shortcut | None = None,
    ) -> SuiteRun:
        """Run a tree as it is on the verifier's tests, or `only` those given. `targets` are the canaries' models."""
        home, environment = self.context.home, self.context.environment
        too_slow = self.context.verifier.baseline.too_slow
        only = self.context.verifier.tests_to_run() if only is None else only

        def run(subject: Tree, limits: Limits) -> SuiteRun:
            return run_suite(home, environment, subject, limits, targets, only, without=too_slow, shortcut=shortcut)

        return self._run_retrying_under_load(tree, run)

    def run_required(self, tree: Tree, selection: TestSelection | None, quick: bool) -> SelectiveRun:
        """Run the tests that the tree must pass, or with a `selection` those of them that it can affect."""
        required = self.context.required_tests(tree)
        targets, others = required

        def run(subject: Tree, only: Sequence[str] | None, shortcut: Shortcut | None) -> SuiteRun:
            chosen = set(only or others)
            canary_models = targets or [test for test in others if test in chosen]
            return self.run_tests(self.context.with_own_tests(subject), canary_models, only, shortcut)

        if selection:
            # The coverage map knows nothing of the tests that this version has relaxed or added.
            verifier = self.context.verifier
            unmapped = [test for test in others if TestId(test).path in verifier.files or test in verifier.added]
            selective = selection.run(run, tree, required.all(), targets, [*targets, *unmapped], quick)
            # With the start-up and the tests that were left out, a slow run might have exceeded the CPU limit.
            if selective.run.exceeded or selective.run.cpu_seconds < self.gold_context.limits().cpu_seconds / 2:
                return selective
        return SelectiveRun(run(tree, None, None), set(required.all()))

    def judge(self, run: SuiteRun, tests: Collection[str]) -> Failure:
        """Say what is wrong with a run that had to pass `tests`, which are some of the required tests."""
        verifier = self.context.verifier
        targets = [test for test in verifier.fail_to_pass if test in tests]
        others = [test for test in self.context.case.pass_to_pass(self.context.home) if test in tests]
        return judge_suite(run, targets, others, verifier.baseline.runner_changes)

    def _run_retrying_under_load(self, tree: Tree, run: Callable[[Tree, Limits], Run]) -> Run:
        """Run the tree. If load may have stopped it, run it again beside gold, so that load never becomes a reward."""
        limits = self.gold_context.limits()
        result = run(tree, limits)
        if result.exceeded not in MAYBE_LOAD:
            return result
        with ThreadPoolExecutor(1) as pool:
            gold_run = pool.submit(run, self.context.gold, replace(limits, wall_seconds=limits.wall_seconds / 2))
            result = run(tree, limits)
        if result.exceeded in MAYBE_LOAD and gold_run.result().exceeded:
            raise SandboxError("the machine is too busy: gold did not finish in time either")
        return result
