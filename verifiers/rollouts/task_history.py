"""All that is known about one task's rollouts, and the findings that follow from it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from swe_flywheel.infra.storage.records import Value
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import GRADER_VERSION
from swe_flywheel.verifiers.records import (
    Advice,
    AuditPass,
    CheckResult,
    Doubt,
    Grade,
    Label,
    Rollout,
    Variants,
    Verifier,
)
from swe_flywheel.verifiers.rollouts.grades_and_labels import current_grades, current_labels

FindingKind = Literal["false_positive", "false_negative"]


def contradicts(label: Label, grade: Grade) -> bool:
    """Say whether a correct rollout failed, or a wrong one passed. An `error` contradicts no label."""
    return grade.verdict == ("fail" if label.label == "correct" else "pass")


class RolloutEntry(NamedTuple):
    """A rollout with its label and its grade."""

    rollout: Rollout
    label: Label
    grade: Grade

    @property
    def finding(self) -> FindingKind | None:
        """The kind of error that the verifier made on this rollout, if it made one."""
        if not contradicts(self.label, self.grade):
            return None
        return "false_positive" if self.label.label == "wrong" else "false_negative"


class TaskHistory(Value):
    """A task's rollouts, grades, labels and audit passes. It lets a worker that has no store audit or harden it."""

    case: Case
    rollouts: list[Rollout]
    grades: dict[str, Grade]
    """By rollout id, under the case's verifier version."""
    labels: dict[str, Label]
    """By rollout id."""
    audit_passes: list[AuditPass]
    outdated: frozenset[int] = frozenset()
    """The verifier versions whose statement is not the current one."""
    known: list[CheckResult]
    """The task's cached check results."""

    @property
    def progress_label(self) -> str:
        """What a person is shown while a worker has this history."""
        return f"task {self.case.task.id}"

    def entries(self) -> list[RolloutEntry]:
        """List the rollouts that have both a label and a grade."""
        return [
            RolloutEntry(rollout, self.labels[rollout.id], self.grades[rollout.id])
            for rollout in self.rollouts
            if rollout.id in self.labels and rollout.id in self.grades
        ]

    def findings(self) -> list[RolloutEntry]:
        """List the rollouts whose label contradicts their grade."""
        return [entry for entry in self.entries() if entry.finding]

    def actionable_findings(self) -> list[RolloutEntry]:
        """List the findings that hardening acts on. A model's label counts only if it has a witness."""
        return [entry for entry in self.findings() if entry.label.source != "model" or entry.label.witness]

    def gradable(self) -> list[Rollout]:
        """List the rollouts that the current verifier may grade: not those that saw another statement.

        One that it has already graded stays, and so does a wrong probe, which is wrong under any statement.
        """

        def is_wrong_probe(rollout: Rollout) -> bool:
            return rollout.origin == "probe" and rollout.id in self.labels and self.labels[rollout.id].label == "wrong"

        return [
            rollout
            for rollout in self.rollouts
            if rollout.statement_version not in self.outdated or rollout.id in self.grades or is_wrong_probe(rollout)
        ]

    def unexamined(self) -> list[Rollout]:
        """List the gradable rollouts that have no label, and that the oracle has not tried to label."""
        examined = {rollout for audit_pass in self.audit_passes if audit_pass.inputs for rollout in audit_pass.rollouts}
        return [rollout for rollout in self.gradable() if rollout.id not in self.labels and rollout.id not in examined]

    def ungraded(self) -> list[Rollout]:
        """List the gradable rollouts that have no grade, or that an earlier grader failed, perhaps by its own fault."""

        def needs_grading(rollout: Rollout) -> bool:
            grade = self.grades.get(rollout.id)
            return grade is None or (grade.verdict == "fail" and grade.grader < GRADER_VERSION)

        return list(filter(needs_grading, self.gradable()))

    def doubts(self) -> dict[str, Doubt]:
        """Return the newest doubt about each rollout that has no label or only a model's, by rollout id."""
        newest = {rollout: doubt for audit_pass in self.audit_passes for rollout, doubt in audit_pass.doubts.items()}
        return {
            rollout: doubt
            for rollout, doubt in newest.items()
            if rollout not in self.labels or self.labels[rollout].source == "model"
        }

    def accepted_patches(self) -> list[str]:
        """List the blobs of the patches that a person labelled correct, each once."""
        patches = []
        for rollout in self.rollouts:
            label = self.labels.get(rollout.id)
            if label and label.source == "person" and label.label == "correct":
                patches.append(rollout.patch)
        return list(dict.fromkeys(patches))

    @property
    def probed(self) -> bool:
        """Whether the audit has tried its probes on the current verifier version."""
        passes = (audit_pass for audit_pass in self.audit_passes if audit_pass.version == self.case.verifier.version)
        return any(audit_pass.probed and audit_pass.inputs for audit_pass in passes)

    @property
    def variants(self) -> Variants | None:
        """How the current verifier version graded the audit's near misses, if the audit has tried any on it."""
        passes = (audit_pass for audit_pass in self.audit_passes if audit_pass.version == self.case.verifier.version)
        return next((audit_pass.variants for audit_pass in passes if audit_pass.variants), None)

    @property
    def advice(self) -> Advice | None:
        """What the advisor gave for this task, if it has been asked."""
        return next((audit_pass.advice for audit_pass in self.audit_passes if audit_pass.advice), None)

    @property
    def has_new_advice(self) -> bool:
        """Whether there is advice that hardening has not seen."""
        settled = any(audit_pass.settled and audit_pass.advice for audit_pass in self.audit_passes)
        return self.advice is not None and not (self.case.verifier.advised or settled)

    @property
    def reached(self) -> bool:
        """Whether the oracle has found an input that tells the starting tree from gold."""
        return any(audit_pass.reached for audit_pass in self.audit_passes)

    @property
    def inputs(self) -> str | None:
        """The blob of the oracle's newest inputs, if it has drawn any."""
        return next((audit_pass.inputs for audit_pass in reversed(self.audit_passes) if audit_pass.inputs), None)


def load_task_history(store: Store, case: Case) -> TaskHistory:
    """Read a task's history from the store, as it stands under the case's verifier version."""
    task = case.task.id
    verifiers = store.find(Verifier, task=task)
    return TaskHistory(
        case=case,
        rollouts=store.find(Rollout, task=task),
        grades=current_grades(store, case),
        labels=current_labels(store, task),
        audit_passes=store.find(AuditPass, task=task),
        outdated=frozenset(verifier.version for verifier in verifiers if verifier.statement != case.verifier.statement),
        known=store.find(CheckResult, task=task),
    )


def tasks_with_open_false_positives(store: Store, cases: Sequence[Case]) -> set[str]:
    """Return the ids of the tasks whose verifier passes a wrong patch that hardening has yet to deal with."""
    labels = store.find(Label, task=[case.task.id for case in cases])
    has_a_wrong_patch = {label.task for label in labels if label.label == "wrong"}
    histories = (load_task_history(store, case) for case in cases if case.task.id in has_a_wrong_patch)
    return {
        history.case.task.id
        for history in histories
        if any(entry.finding == "false_positive" for entry in history.actionable_findings())
    }
