"""The steps of an examination that run on a worker, which has no store. `examination.py` directs them."""

from contextlib import suppress
from typing import NamedTuple

from swe_flywheel.environments.files.trees import tree_digest
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.audit.labelling import Opinion, label_patch
from swe_flywheel.verifiers.audit.stage import draw_audit_inputs, open_oracle
from swe_flywheel.verifiers.audit.task_errors import catch_task_errors
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.records import CheckResult
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


class TreesOrder(NamedTuple):
    """Patches whose graded trees a worker is to find."""

    case: Case
    patches: list[bytes]


class SearchOrder(NamedTuple):
    """One patch for a worker to search."""

    history: TaskHistory
    patch: bytes
    inputs: str | None
    suite_seconds: float
    keep: bool

    @property
    def progress_label(self) -> str:
        """What a person is shown while a worker has this order."""
        return self.history.progress_label


class SearchResult(NamedTuple):
    """What a worker made of one patch."""

    opinion: Opinion
    reached: bool
    check_results: list[CheckResult]


@catch_task_errors
def find_graded_trees(home: Home, order: TreesOrder) -> dict[bytes, str]:
    """Return the digest of each patch's graded tree, on a worker. One that no longer applies has none."""
    context = TaskContext.load(home, order.case)
    trees = {}
    for patch in order.patches:
        with suppress(PatchError):
            trees[patch] = tree_digest(context.graded_tree(patch))
    return trees


@catch_task_errors
def draw_first_inputs(home: Home, case: Case) -> str:
    """Draw a task's inputs on a worker, and return their blob."""
    return draw_audit_inputs(TaskContext.load(home, case))


@catch_task_errors
def search_patch(home: Home, order: SearchOrder) -> SearchResult:
    """Label one patch on a worker, as the audit would."""
    history = order.history
    grader = Grader(home, history.case, history.known, keep_patches=order.keep)
    oracle = open_oracle(grader.context, history, order.inputs)
    opinion = label_patch(grader, oracle, order.patch, order.suite_seconds)
    return SearchResult(opinion, oracle.reaches_the_change, grader.new_results())
