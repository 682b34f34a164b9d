"""Finds each label that some version of a verifier contradicted, whether or not hardening has mended it since."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.grades_and_labels import current_labels
from swe_flywheel.verifiers.rollouts.task_history import RolloutEntry, contradicts

FindingState = Literal["open", "quarantined", "mended"]
_URGENCY: tuple[FindingState, ...] = ("open", "quarantined", "mended")
_TASKS_PER_QUERY = 200


class Finding(NamedTuple):
    """A rollout whose label contradicts one of its grades."""

    case: Case
    entry: RolloutEntry
    """With the latest grade that was wrong."""

    @property
    def state(self) -> FindingState:
        """Whether the task is quarantined, its newest verifier made the error, or a later version has mended it."""
        if self.case.quarantine:
            return "quarantined"
        return "open" if self.entry.grade.version == self.case.verifier.version else "mended"


def findings_by_urgency(store: Store, cases: Sequence[Case]) -> list[Finding]:
    """Return the tasks' findings: open ones first, and in each state real rollouts before the audit's probes."""
    findings: list[Finding] = []
    for first in range(0, len(cases), _TASKS_PER_QUERY):
        findings += _findings_of(store, cases[first : first + _TASKS_PER_QUERY])
    return sorted(
        findings, key=lambda finding: (_URGENCY.index(finding.state), finding.entry.rollout.origin == "probe")
    )


def _findings_of(store: Store, cases: Sequence[Case]) -> Iterator[Finding]:
    case_of_task = {case.task.id: case for case in cases}
    labels = current_labels(store, list(case_of_task))
    wrong_grades = defaultdict(list)
    for grade in store.find(Grade, rollout=list(labels)):
        # A frozen set knows nothing of the versions after its own.
        is_known_version = grade.version <= case_of_task[grade.task].verifier.version
        if is_known_version and contradicts(labels[grade.rollout], grade):
            wrong_grades[grade.rollout].append(grade)
    for rollout in store.find(Rollout, id=list(wrong_grades)):
        latest = max(wrong_grades[rollout.id], key=lambda grade: grade.version)
        yield Finding(case_of_task[rollout.task], RolloutEntry(rollout, labels[rollout.id], latest))
