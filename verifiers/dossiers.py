"""All that is known of one task's rollouts, and the findings that follow from it."""

from typing import Literal, NamedTuple

from swe_flywheel.infra.store import Store, Value
from swe_flywheel.verifiers.cases import Case
from swe_flywheel.verifiers.records import CheckResult, Examination, Grade, Label, Rollout
from swe_flywheel.verifiers.rollouts import current_grades, current_labels


class Entry(NamedTuple):
    rollout: Rollout
    label: Label
    grade: Grade

    @property
    def finding(self) -> Literal["false_positive", "false_negative"] | None:
        if (self.label.label == "correct") == (self.grade.verdict == "pass"):
            return None
        return "false_positive" if self.label.label == "wrong" else "false_negative"


class Dossier(Value):
    case: Case
    rollouts: list[Rollout]
    grades: dict[str, Grade]
    labels: dict[str, Label]
    examinations: list[Examination]
    """Those of the current verifier version."""
    known: list[CheckResult]

    def entries(self) -> list[Entry]:
        """The rollouts that have both a label and a grade."""
        both = (one for one in self.rollouts if one.id in self.labels and one.id in self.grades)
        return [Entry(one, self.labels[one.id], self.grades[one.id]) for one in both]

    def findings(self) -> list[Entry]:
        return [entry for entry in self.entries() if entry.finding]

    def unexamined(self) -> list[Rollout]:
        seen = {rollout for examination in self.examinations for rollout in examination.rollouts}
        return [one for one in self.rollouts if one.id not in self.labels and one.id not in seen]

    def ungraded(self) -> list[Rollout]:
        return [one for one in self.rollouts if one.id not in self.grades]


def load_dossier(store: Store, case: Case) -> Dossier:
    task = case.task.id
    return Dossier(
        case=case,
        rollouts=store.find(Rollout, task=task),
        grades=current_grades(store, case),
        labels=current_labels(store, task),
        examinations=[one for one in store.find(Examination, task=task) if one.version == case.verifier.version],
        known=store.find(CheckResult, task=task),
    )
