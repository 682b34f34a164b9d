"""Running only the tests that a tree can affect, and the whole suite whenever that cannot be trusted."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from swe_flywheel.environments.execution.run_tests import Shortcut, SuiteRun
from swe_flywheel.environments.execution.selection import Affected, Untrusted
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.verifiers.baselines.speedup_calibration import GoldContext, Plan
from swe_flywheel.verifiers.failures import failure_message

_REMEMBERED = 256
_NOT_IMPORTED = re.compile(r"module '.*' has no attribute|ImportError|ModuleNotFoundError")
"""Another module of tests, which was left out, may have done the import."""
Runner = Callable[[Tree, Sequence[str] | None, Shortcut], SuiteRun]
"""Runs these tests of a tree, or all."""


class Partial(NamedTuple):
    run: SuiteRun
    expected: set[str]
    """The required tests that this run answers for. The others cannot be affected, or came after a failure."""
    whole: str | None = None
    """Why the whole suite ran."""


class TestSelection(NamedTuple):
    """How one tree is to be tested."""

    plan: Plan
    affected: Affected | str
    """Or why that cannot be told."""

    def selects(self) -> bool:
        return isinstance(self.affected, Affected)

    def runs_golds_code(self) -> bool:
        return isinstance(self.affected, Affected) and not self.affected.files and not self.affected.read

    def run(
        self,
        run: Runner,
        tree: Tree,
        required: Collection[str],
        targets: Collection[str],
        always: Sequence[str] = (),
        quick: bool = False,
    ) -> Partial:
        """`targets` may be expected to fail. Where only the verdict is needed, `always` go first."""
        found = self._selected(run, tree, required, always, quick)
        if isinstance(found, Partial) and not (cause := self._doubt(run, found, targets, always, quick)):
            return found
        whole = run(tree, None, Shortcut(self.plan.warmth, deciding=list(required) if quick else []))
        return Partial(whole, _answered(whole, set(required), quick), found if isinstance(found, str) else cause)

    def _selection(self, always: Sequence[str], quick: bool) -> tuple[list[str], Shortcut]:
        assert self.plan.selector and isinstance(self.affected, Affected)
        first = always if quick and not self.plan.selector.coverage.dependent else ()
        shortcut = Shortcut(self.plan.warmth, narrow=True, first=first, watched=self.affected.files)
        return sorted({*self.affected.tests, *always}), shortcut

    def _selected(
        self, run: Runner, tree: Tree, required: Collection[str], always: Sequence[str], quick: bool
    ) -> Partial | str:
        if isinstance(self.affected, str):
            return self.affected
        chosen, shortcut = self._selection(always, quick)
        if not (expected := set(required).intersection(chosen)):
            return "no test reaches the change"
        if self.plan.selector and self.plan.selector.coverage.tests.keys() <= set(chosen):
            return "every test can be affected"
        result = run(tree, chosen, shortcut._replace(deciding=sorted(expected) if quick else ()))
        return Partial(result, _answered(result, expected, quick))

    def _doubt(
        self, run: Runner, partial: Partial, targets: Collection[str], always: Sequence[str], quick: bool
    ) -> str | None:
        """Why the whole suite might come to something else than the selected tests did."""
        report, failed = partial.run.report, partial.expected - partial.run.passed()
        messages = (failure_message(partial.run, test) for test in failed.intersection(targets))
        if failed and not partial.run.exceeded and all(map(_NOT_IMPORTED.search, messages)):
            return "a failure is confirmed in the suite's own order"
        if report and report.unloaded:
            return "the tests did not load the change"
        if not (failed or (report and report.left)):
            return None
        passed, left = self._with_gold(run, *self._selection(always, quick))
        if not partial.expected <= passed:
            return "gold fails these tests without the others"
        decided = quick and failed
        return None if decided or not report or report.left == left else "the tests left other state than with gold"

    def _with_gold(self, run: Runner, chosen: list[str], shortcut: Shortcut) -> tuple[set[str], dict[str, str]]:
        known, key = self.plan.gold_runs, stable_id(chosen, shortcut.first, bool(shortcut.watched))
        if (found := known.get(key)) is None:
            if len(known) > _REMEMBERED:
                known.clear()
            result = run(self.plan.warmth.gold, chosen, shortcut)
            found = known[key] = result.passed(), result.report.left if result.report else {}
        return found


def route_of(ground: GoldContext, tree: Tree, uses: int = 1) -> TestSelection | None:
    """None if the tree is to run cold."""
    if not (plan := ground.plan(uses)):
        return None
    try:
        return TestSelection(
            plan, plan.selector.affected(tree) if plan.selector else "no coverage map, or compiled code"
        )
    except Untrusted as cause:
        return TestSelection(plan, str(cause))


def _answered(run: SuiteRun, expected: set[str], quick: bool) -> set[str]:
    ran = expected.intersection(run.report.tests) if run.report else set()
    stopped = quick and any(outcome.status == "failed" for test in ran if (outcome := run.outcome(test)))
    return ran if stopped else expected
