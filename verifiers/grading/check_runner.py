"""Running one verifier's tests and sealed checks on a tree, so that neither load nor haste changes the result."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeVar

from swe_flywheel.environments.execution.run_calls import Observed
from swe_flywheel.environments.execution.run_tests import Shortcut, SuiteRun, run_suite
from swe_flywheel.environments.files.trees import Tree, content, with_changes
from swe_flywheel.environments.guest.rules.paths import EXAMPLES_FILE
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import File, Limits
from swe_flywheel.verifiers.baselines.speedup_calibration import GoldContext
from swe_flywheel.verifiers.failures import MAYBE_LOAD, judge_suite
from swe_flywheel.verifiers.grading.cases import Case, load_pins
from swe_flywheel.verifiers.grading.selective_run import Partial, TestSelection, route_of
from swe_flywheel.verifiers.records import Failure, SealedCheck

Run = TypeVar("Run", SuiteRun, Observed)


def calls_by_process(sealed: Iterable[SealedCheck], *pins: Sequence[SealedCheck]) -> list[list[str]]:
    """First the calls that run alone. Each group of pins then has a process, so that it depends on no other."""
    sensitive = (one for group in pins for one in group if one.expected and one.expected.sensitive)
    shared = [[one.call for one in group if not (one.expected and one.expected.sensitive)] for group in pins]
    return [list(dict.fromkeys(one.call for one in (*sealed, *sensitive))), *shared]


class Checks(NamedTuple):
    case: Case
    ground: GoldContext
    gold: Tree

    def cold(self) -> "Checks":
        return self._replace(ground=self.ground._replace(fast=False))

    def route(self, tree: Tree) -> TestSelection | None:
        return route_of(self.ground, tree)

    def observe(
        self, tree: Tree, sealed: Iterable[SealedCheck], *pins: Sequence[SealedCheck], first_pins: int | None = None
    ) -> Observed:
        alone, *shared = calls_by_process(sealed, *pins)
        first = None if first_pins is None else len(alone) + first_pins
        observer = self.ground.observer()._replace(repeats=bool(pins), first=first)
        return self._fairly(tree, lambda one, limits: observer._replace(limits=limits).observe(one, alone, *shared))

    def pins(self) -> list[Sequence[SealedCheck]]:
        return [load_pins(self.ground.home.blobs, name) for name in self.case.verifier.pins]

    def judge(self, run: SuiteRun, tests: Collection[str]) -> Failure:
        """What is wrong with a run that had to pass these of the required tests."""
        verifier = self.case.verifier
        targets, others = (
            [test for test in listed if test in tests]
            for listed in (verifier.fail_to_pass, self.case.pass_to_pass(self.ground.home))
        )
        return judge_suite(run, targets, others, verifier.baseline.runner_changes)

    def run_required(self, tree: Tree, route: TestSelection | None, quick: bool) -> Partial:
        targets, others = self.required_tests(tree)

        def run(one: Tree, only: Sequence[str] | None, shortcut: Shortcut | None) -> SuiteRun:
            chosen = set(only or others)
            models = targets or [test for test in others if test in chosen]
            return self.run_tests(self.with_own_tests(one), models, only, shortcut)

        if route:
            # The map knows nothing of the files that this version has relaxed or added.
            own = [test for test in others if test.partition("::")[0] in self.case.verifier.files]
            partial = route.run(run, tree, [*targets, *others], targets, [*targets, *own], quick)
            # With the start-up and the tests that were left out, a slow run might have passed the cap.
            if partial.run.exceeded or partial.run.cpu_seconds < self.ground.limits().cpu_seconds / 2:
                return partial
        return Partial(run(tree, None, None), {*targets, *others})

    def run_tests(
        self, tree: Tree, targets: Sequence[str], only: Sequence[str] | None, shortcut: Shortcut | None = None
    ) -> SuiteRun:
        def run(one: Tree, limits: Limits) -> SuiteRun:
            home, environment, slow = self.ground.home, self.case.environment, self.case.verifier.baseline.too_slow
            return run_suite(home, environment, one, limits, targets, only, without=slow, shortcut=shortcut)

        return self._fairly(tree, run)

    def with_own_tests(self, tree: Tree) -> Tree:
        examples = self.case.verifier.baseline.doctests
        names = self.case.verifier.files | ({EXAMPLES_FILE: examples} if examples else {})
        files = {path: File(self.ground.home.blobs.get(name)) for path, name in names.items()}
        return with_changes(tree, files) if files else tree

    def required_tests(self, tree: Tree) -> tuple[list[str], list[str]]:
        waived = set(self.case.verifier.dropped)
        for key, tests in self.case.verifier.waivers.items():
            path, _, name = key.rpartition("::")
            waived |= set() if re.search(rb"\b%b\b" % name.encode(), content(tree, path)) else set(tests)
        targets, others = self.case.verifier.fail_to_pass, self.case.pass_to_pass(self.ground.home)
        return [test for test in targets if test not in waived], [test for test in others if test not in waived]

    def _fairly(self, tree: Tree, run: Callable[[Tree, Limits], Run]) -> Run:
        """Load must not become reward: what the machine may have caused is tried again beside gold."""
        limits = self.ground.limits()
        result = run(tree, limits)
        if result.exceeded not in MAYBE_LOAD:
            return result
        with ThreadPoolExecutor(1) as pool:
            gold = pool.submit(run, self.gold, replace(limits, wall_seconds=limits.wall_seconds / 2))
            result = run(tree, limits)
        if result.exceeded in MAYBE_LOAD and gold.result().exceeded:
            raise SandboxError("the machine is too busy: gold did not finish in time either")
        return result
