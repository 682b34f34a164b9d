"""Each label that some version of a verifier contradicted, whether or not hardening has mended it since."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import current_labels
from swe_flywheel.verifiers.rollouts.task_history import RolloutEntry

_TASKS_AT_ONCE = 200


class Finding(NamedTuple):
    case: Case
    entry: RolloutEntry
    """With the latest grade that was wrong."""

    @property
    def state(self) -> str:
        if self.case.quarantine:
            return "quarantined"
        return "open" if self.entry.grade.version == self.case.verifier.version else "mended"


def findings(store: Store, cases: Sequence[Case]) -> Iterator[Finding]:
    for first in range(0, len(cases), _TASKS_AT_ONCE):
        some = {case.task.id: case for case in cases[first : first + _TASKS_AT_ONCE]}
        labels, wrong = current_labels(store, list(some)), defaultdict(list)
        for grade in store.find(Grade, rollout=list(labels)):
            counts = grade.verdict != "error" and grade.version <= some[grade.task].verifier.version
            if counts and (labels[grade.rollout].label == "correct") != (grade.verdict == "pass"):
                wrong[grade.rollout].append(grade)
        for rollout in store.find(Rollout, id=list(wrong)):
            latest = max(wrong[rollout.id], key=lambda one: one.version)
            yield Finding(some[rollout.task], RolloutEntry(rollout, labels[rollout.id], latest))
