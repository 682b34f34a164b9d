"""What an imported task came with, and what its lists of tests mean for its admission."""

from collections.abc import Collection, Iterable

from swe_flywheel.environments.candidates.foreign_ids import Matches, match_ids
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.records import BadBuild
from swe_flywheel.environments.requirements.missing_modules import missing_module_advice
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.verifiers.failures import failure_message


class ImportedSpec(Value):
    """The statement and the lists of tests that an imported task came with. The ids are in its own spelling."""

    statement: str = ""
    targets: frozenset[str] = frozenset()
    """`FAIL_TO_PASS`."""
    guards: frozenset[str] = frozenset()
    """`PASS_TO_PASS`."""


def match_listed(listed: Collection[str], tests: Iterable[str], start: Tree, gold: Tree) -> Matches:
    """Find the tests that a row's ids stand for. For a bare name, the files that the row changes come first."""
    if not listed:
        return Matches(set(), [])
    return match_ids(listed, tests, gold, preferred=changes_between(start, gold).keys())


def require_listed_target_passes(imported: ImportedSpec, start: Tree, gold: Tree, gold_run: SuiteRun) -> None:
    """Raise `BadBuild` if gold passes none of the row's targets here. Other tests would make it another task."""
    if gold_run.report is None:
        return
    targets = match_listed(imported.targets, gold_run.report.tests, start, gold).tests
    unloaded = {test for test in imported.targets if TestId(test).path in gold_run.report.uncollected}
    if (targets or unloaded) and targets.isdisjoint(gold_run.passed()):
        test = min(targets or unloaded)
        error = failure_message(gold_run, test)
        raise BadBuild(RejectionReason.NEW_TESTS_FAIL, f"{missing_module_advice(error)} {test}: {error}".strip())
