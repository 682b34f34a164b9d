"""All that is known of one task's rollouts, and the findings that follow from it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from swe_flywheel.infra.storage.store import Store, Value
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import GRADER_VERSION
from swe_flywheel.verifiers.records import AuditPass, CheckResult, Doubt, Grade, Label, Rollout, Verifier
from swe_flywheel.verifiers.rollouts.batch_grading import current_grades, current_labels


class RolloutEntry(NamedTuple):
    rollout: Rollout
    label: Label
    grade: Grade

    @property
    def finding(self) -> Literal["false_positive", "false_negative"] | None:
        if (self.label.label == "correct") == (self.grade.verdict == "pass"):
            return None
        return "false_positive" if self.label.label == "wrong" else "false_negative"


class TaskHistory(Value):
    case: Case
    rollouts: list[Rollout]
    grades: dict[str, Grade]
    labels: dict[str, Label]
    examinations: list[AuditPass]
    outdated: frozenset[int] = frozenset()
    """The versions whose statement is not the current one."""
    known: list[CheckResult]

    def entries(self) -> list[RolloutEntry]:
        """The rollouts that have both a label and a grade."""
        both = (one for one in self.rollouts if one.id in self.labels and one.id in self.grades)
        return [RolloutEntry(one, self.labels[one.id], self.grades[one.id]) for one in both]

    def findings(self) -> list[RolloutEntry]:
        return [entry for entry in self.entries() if entry.finding]

    def mendable(self) -> list[RolloutEntry]:
        """The findings that hardening acts on. A model's word alone is not one."""
        return [entry for entry in self.findings() if entry.label.source != "model" or entry.label.witness]

    def unexamined(self) -> list[Rollout]:
        seen = {rollout for examination in self.examinations if examination.inputs for rollout in examination.rollouts}
        return [one for one in self.current() if one.id not in self.labels and one.id not in seen]

    def ungraded(self) -> list[Rollout]:
        """With those that an earlier grader failed, which may have been its own fault."""
        stale = {
            name for name, grade in self.grades.items() if grade.verdict == "fail" and grade.grader < GRADER_VERSION
        }
        return [one for one in self.current() if one.id not in self.grades or one.id in stale]

    def current(self) -> list[Rollout]:
        """No rollout is graded against a statement that it did not see. A wrong probe is wrong under any."""
        wrong = {one.id for one in self.rollouts if one.id in self.labels and self.labels[one.id].label == "wrong"}
        return [
            one
            for one in self.rollouts
            if one.statement_version not in self.outdated
            or one.id in self.grades
            or (one.origin == "probe" and one.id in wrong)
        ]

    def doubts(self) -> dict[str, Doubt]:
        """By rollout, of those that have no label or only a model's."""
        found = {rollout: doubt for one in self.examinations for rollout, doubt in one.doubts.items()}
        return {
            name: one for name, one in found.items() if name not in self.labels or self.labels[name].source == "model"
        }

    @property
    def probed(self) -> bool:
        version = self.case.verifier.version
        return any(one.probed and one.inputs and one.version == version for one in self.examinations)

    @property
    def reached(self) -> bool:
        return any(one.reached for one in self.examinations)

    @property
    def inputs(self) -> str | None:
        """The oracle's newest."""
        return next((one.inputs for one in reversed(self.examinations) if one.inputs), None)

    def accepted(self) -> list[str]:
        """The patches that a person called correct."""
        labelled = [(one.patch, self.labels[one.id]) for one in self.rollouts if one.id in self.labels]
        return list({patch: None for patch, one in labelled if (one.source, one.label) == ("person", "correct")})


def load_dossier(store: Store, case: Case) -> TaskHistory:
    task, statement = case.task.id, case.verifier.statement
    return TaskHistory(
        case=case,
        rollouts=store.find(Rollout, task=task),
        grades=current_grades(store, case),
        labels=current_labels(store, task),
        examinations=store.find(AuditPass, task=task),
        outdated=frozenset(one.version for one in store.find(Verifier, task=task) if one.statement != statement),
        known=store.find(CheckResult, task=task),
    )


def with_open_false_positives(store: Store, cases: Sequence[Case]) -> set[str]:
    """The tasks whose verifier passes a wrong patch that hardening has yet to deal with."""
    doubted = {one.task for one in store.find(Label, task=[case.task.id for case in cases]) if one.label == "wrong"}
    dossiers = (load_dossier(store, case) for case in cases if case.task.id in doubted)
    return {one.case.task.id for one in dossiers if any(entry.finding == "false_positive" for entry in one.mendable())}
