"""Running only the tests that a tree can affect, and the whole suite whenever that cannot be trusted."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from swe_flywheel.environments.coverage_maps import Affected, Untrusted
from swe_flywheel.environments.outcomes import Shortcut, SuiteRun
from swe_flywheel.environments.trees import Tree
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.verifiers.plans import Ground, Plan

_REMEMBERED = 256
Runner = Callable[[Tree, Sequence[str] | None, Shortcut], SuiteRun]
"""Runs these tests of a tree, or all."""


class Partial(NamedTuple):
    run: SuiteRun
    expected: set[str]
    """The required tests that this run answers for. The others cannot be affected, or came after a failure."""
    whole: str | None = None
    """Why the whole suite ran."""


class Route(NamedTuple):
    """How one tree is to be tested."""

    plan: Plan
    affected: Affected | str
    """Or why that cannot be told."""

    def runs_golds_code(self) -> bool:
        return isinstance(self.affected, Affected) and not self.affected.files and not self.affected.read

    def run(
        self, run: Runner, tree: Tree, required: Collection[str], always: Sequence[str] = (), quick: bool = False
    ) -> Partial:
        """`always` are the targets. Where only the verdict is needed they run first, as the likeliest to fail."""
        found = self.affected
        selected = self._selected(run, tree, found, required, always, quick) if isinstance(found, Affected) else found
        if isinstance(selected, Partial):
            return selected
        whole = run(tree, None, Shortcut(self.plan.warmth, deciding=list(required) if quick else []))
        return Partial(whole, _answered(whole, set(required), quick), selected)

    def _selected(
        self, run: Runner, tree: Tree, affected: Affected, required: Collection[str], always: Sequence[str], quick: bool
    ) -> Partial | str:
        assert self.plan.selector
        coverage, chosen = self.plan.selector.coverage, sorted({*affected.tests, *always})
        expected = set(required).intersection(chosen)
        if not expected:
            return "no test reaches the change"
        if coverage.tests.keys() <= set(chosen):
            return "every test can be affected"
        shortcut = Shortcut(self.plan.warmth, narrow=True, first=always if quick and not coverage.dependent else ())
        result = run(
            tree, chosen, shortcut._replace(deciding=sorted(expected) if quick else (), watched=affected.files)
        )
        if result.report and not set(result.report.doubts) <= set(coverage.volatile):
            return "the tests changed state that others share, or did not load the change"
        answered = _answered(result, expected, quick)
        if answered <= result.passed() or self._gold_passes(run, chosen, answered, shortcut):
            return Partial(result, answered)
        return "gold fails these tests without the others"

    def _gold_passes(self, run: Runner, chosen: list[str], answered: set[str], shortcut: Shortcut) -> bool:
        """If so, the failure is not for lack of the tests that were left out."""
        known, key = self.plan.passes, stable_id(chosen, shortcut.first)
        if (passed := known.get(key)) is None:
            if len(known) > _REMEMBERED:
                known.clear()
            passed = known[key] = run(self.plan.warmth.gold, chosen, shortcut).passed()
        return answered <= passed


def route_of(ground: Ground, tree: Tree, uses: int = 1) -> Route | None:
    """None if the tree is to run cold."""
    if not (plan := ground.plan(uses)):
        return None
    try:
        return Route(plan, plan.selector.affected(tree) if plan.selector else "no coverage map, or compiled code")
    except Untrusted as cause:
        return Route(plan, str(cause))


def _answered(run: SuiteRun, expected: set[str], quick: bool) -> set[str]:
    ran = expected.intersection(run.report.tests) if run.report else set()
    stopped = quick and any(outcome.status == "failed" for test in ran if (outcome := run.outcome(test)))
    return ran if stopped else expected
