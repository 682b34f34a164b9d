"""Running only the tests that a change can affect, and the whole suite whenever that cannot be trusted.

Gold's coverage map says which tests reach the code in which a tree differs from gold. Those run in a warm process,
with the tests that the caller always wants. Their result stands unless a test that was left out could change it:
a failure may depend on the suite's order, the change may not have been loaded, or the tests may have left state behind
that they do not leave with gold. In any such case the whole suite runs, and its result is the one that counts.
"""

import re
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import with_every_docstring
from swe_flywheel.environments.execution.run_tests import Shortcut
from swe_flywheel.environments.execution.selection import Affected, UntrustedSelection
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.baselines.plan import SpeedupPlan
from swe_flywheel.verifiers.failures import failure_message

RunTests = Callable[[Tree, Sequence[str] | None, Shortcut], SuiteRun]
"""Runs these tests of a tree, or all of them."""

_NOT_IMPORTED = re.compile(r"module '.*' has no attribute|ImportError|ModuleNotFoundError")
"""Python's errors for a missing import, which a module of tests that was left out might have made."""
_SPOILT_DOCSTRING = "\tspoilt %( { ` \u00e9 " * 20
"""It should fail a test that looks for a text, compares or formats docstrings, or checks their style."""
_gold_runs_lock = threading.Lock()


class SelectiveRun(NamedTuple):
    """A run of some or all of the tests, with the required tests that it decides."""

    run: SuiteRun
    expected: set[str]
    """The required tests that this run answers for. The others cannot be affected, or came after a failure."""
    whole_suite_cause: str | None = None
    """Why the whole suite ran in place of a selection, if it did."""


class TestSelection(NamedTuple):
    """The shortcuts that one tree's tests may take."""

    plan: SpeedupPlan
    affected: Affected | str
    """What the tree's change can affect, or the reason why that is not known."""

    def is_narrowed(self) -> bool:
        """Say whether it is known which tests the change can affect."""
        return isinstance(self.affected, Affected)

    def runs_golds_code(self) -> bool:
        """Say whether the tree differs from gold only in files that nothing runs or reads."""
        return isinstance(self.affected, Affected) and not self.affected.files and not self.affected.read

    def run(
        self,
        run: RunTests,
        tree: Tree,
        required: Collection[str],
        targets: Collection[str],
        always: Sequence[str] = (),
        quick: bool = False,
    ) -> SelectiveRun:
        """Run the affected tests and those in `always`. Run the whole suite if that result cannot be trusted.

        `targets` may be expected to fail. With `quick`, `always` go first and the run stops at the first failure.
        """
        if isinstance(self.affected, Affected) and self.affected.reworded:
            return self._with_docstring_readers(run, required).run(run, tree, required, targets, always, quick)
        selective = self._run_affected(run, tree, required, always, quick)
        if isinstance(selective, str):
            cause = selective
        elif doubt := self._reason_to_distrust(run, selective, targets, always, quick):
            cause = doubt
        else:
            return selective
        whole = run(tree, None, Shortcut(self.plan.preload, deciding=list(required) if quick else []))
        return SelectiveRun(whole, _decided_tests(whole, set(required), quick), cause)

    def _with_docstring_readers(self, run: RunTests, required: Collection[str]) -> "TestSelection":
        """Add the tests that read a reworded file's docstrings: those that gold fails once they are all spoilt."""
        assert self.plan.selector and isinstance(self.affected, Affected)
        gold, readers = self.plan.preload.gold, set[str]()

        def run_spoilt(path: str) -> SuiteRun:
            spoilt = gold[path]._replace(data=with_every_docstring(gold[path].data, _SPOILT_DOCSTRING))
            return run(with_changes(gold, {path: spoilt}), None, Shortcut(self.plan.preload))

        for path in self.affected.reworded:
            try:
                passed, _ = self._remembered(stable_id("docstrings", path), partial(run_spoilt, path))
            except (RecursionError, ValueError):
                return self._replace(affected="a docstring in a file that cannot be written out again")
            readers.update(set(required) - passed)
        tests = self.plan.selector.with_fixture_groups(self.affected.tests | readers)
        return self._replace(affected=self.affected._replace(tests=tests, reworded=()))

    def _choose_tests(self, always: Sequence[str], quick: bool) -> tuple[list[str], Shortcut]:
        assert self.plan.selector and isinstance(self.affected, Affected)
        may_reorder = quick and not self.plan.selector.coverage.dependent
        first = always if may_reorder else ()
        shortcut = Shortcut(self.plan.preload, narrow=True, first=first, watched=self.affected.files)
        return sorted({*self.affected.tests, *always}), shortcut

    def _run_affected(
        self, run: RunTests, tree: Tree, required: Collection[str], always: Sequence[str], quick: bool
    ) -> SelectiveRun | str:
        """Run the chosen tests, or return the reason why a selection is of no use."""
        if isinstance(self.affected, str):
            return self.affected
        chosen, shortcut = self._choose_tests(always, quick)
        expected = set(required).intersection(chosen)
        if not expected:
            return "no test reaches the change"
        if self.plan.selector and self.plan.selector.coverage.tests.keys() <= set(chosen):
            return "every test can be affected"
        result = run(tree, chosen, shortcut._replace(deciding=sorted(expected) if quick else ()))
        return SelectiveRun(result, _decided_tests(result, expected, quick))

    def _reason_to_distrust(
        self, run: RunTests, selective: SelectiveRun, targets: Collection[str], always: Sequence[str], quick: bool
    ) -> str | None:
        """Say why the whole suite might give another result than the selected tests did, if it might."""
        report = selective.run.report
        failed = selective.expected - selective.run.passed()
        target_errors = (failure_message(selective.run, test) for test in failed.intersection(targets))
        # Only a target that fails for another cause than a missing import is a failure in any order.
        if failed and not selective.run.exceeded and all(map(_NOT_IMPORTED.search, target_errors)):
            return "a failure is confirmed in the suite's own order"
        if report and report.unloaded:
            return "the tests did not load the change"
        if not (failed or (report and report.left)):
            return None
        passed_by_gold, left_by_gold = self._run_gold(run, *self._choose_tests(always, quick))
        if not selective.expected <= passed_by_gold:
            return "gold fails these tests without the others"
        if (quick and failed) or not report or report.left == left_by_gold:
            return None
        return "the tests left other state than with gold"

    def _run_gold(self, run: RunTests, chosen: list[str], shortcut: Shortcut) -> tuple[set[str], dict[str, str]]:
        """Return the chosen tests that gold passes, and the state that they leave."""
        key = stable_id(chosen, shortcut.first, bool(shortcut.watched))
        return self._remembered(key, partial(run, self.plan.preload.gold, chosen, shortcut))

    def _remembered(self, key: str, run: Callable[[], SuiteRun]) -> tuple[set[str], dict[str, str]]:
        """Return the tests that pass in a run and the state that they leave. The plan keeps both under `key`."""
        with _gold_runs_lock:
            outcome = self.plan.gold_runs.get(key)
        if outcome is None:
            result = run()
            outcome = result.passed(), result.report.left if result.report else {}
            with _gold_runs_lock:
                self.plan.gold_runs[key] = outcome
        return outcome


def select_tests(gold_context: GoldContext, tree: Tree, uses: int = 1) -> TestSelection | None:
    """Work out which tests a tree can affect. Return None if it has to run cold, because gold has no plan.

    `uses` is how many runs the caller has in mind, which decides whether making a plan pays.
    """
    plan = gold_context.plan(uses)
    if not plan:
        return None
    if not plan.selector:
        return TestSelection(plan, "no coverage map, or compiled code")
    try:
        return TestSelection(plan, plan.selector.affected(tree))
    except UntrustedSelection as cause:
        return TestSelection(plan, str(cause))


def _decided_tests(run: SuiteRun, expected: set[str], quick: bool) -> set[str]:
    """Return the expected tests that a run answers for: all of them, unless it stopped at a failure."""
    ran = expected.intersection(run.report.tests) if run.report else set()
    stopped = quick and any(outcome and outcome.status == "failed" for outcome in map(run.outcome, ran))
    return ran if stopped else expected
