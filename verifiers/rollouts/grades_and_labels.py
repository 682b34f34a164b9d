"""Making the records of a rollout's grade and label, and finding those that are in force."""

from collections.abc import Iterable
from typing import get_args

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import GRADER_VERSION
from swe_flywheel.verifiers.records import Grade, Judgement, Label, LabelName, LabelSource, Rollout, Verdict, Verifier


def as_grade(rollout: Rollout, case: Case, verdict: Verdict) -> Grade:
    """Make the record of a rollout's verdict under the case's verifier version."""
    version = case.verifier.version
    return Grade(
        id=f"{rollout.id}@{version}/{verdict.verdict}/{GRADER_VERSION}",
        task=rollout.task,
        rollout=rollout.id,
        version=version,
        grader=GRADER_VERSION,
        **verdict.model_dump(),
    )


def as_label(rollout: Rollout, judgement: Judgement, serial: int = 0) -> Label:
    """Make the record of a judgement. Another `serial` lets an equal judgement be stored again, as the newest."""
    fields = judgement.model_dump()
    return Label(id=stable_id(rollout.id, fields, serial), task=rollout.task, rollout=rollout.id, **fields)


def current_grades(store: Store, case: Case) -> dict[str, Grade]:
    """Return each rollout's newest grade under the case's verifier version, by rollout id. An `error` is no grade."""
    return {
        grade.rollout: grade
        for grade in store.find(Grade, task=case.task.id)
        if grade.version == case.verifier.version and grade.verdict != "error"
    }


def current_labels(store: Store, task: str | Iterable[str]) -> dict[str, Label]:
    """Return each rollout's newest label from its most trusted source, by rollout id. Retracted labels are left out."""
    tasks = [task] if isinstance(task, str) else list(task)
    retracted = {label for verifier in store.find(Verifier, task=tasks) for label in verifier.retracted}
    least_trusted_first = get_args(LabelSource)
    labels = sorted(store.find(Label, task=tasks), key=lambda label: least_trusted_first.index(label.source))
    return {label.rollout: label for label in labels if label.id not in retracted}


def find_rollout(store: Store, prefix: str) -> Rollout:
    """Return the rollout whose id starts with `prefix`, or raise `InputError`."""
    if rollout := store.find_by_prefix(Rollout, prefix):
        return rollout
    raise InputError(f"unknown rollout {prefix!r}; `flywheel rollouts list` shows the ids")


def label_by_person(store: Store, prefix: str, label: LabelName, note: str) -> Label:
    """Store a person's label for the rollout whose id starts with `prefix`. It outranks every earlier label."""
    rollout = find_rollout(store, prefix)
    judgement = Judgement(label=label, source="person", evidence=note or "labelled by a person")
    record = as_label(rollout, judgement, serial=len(store.find(Label, rollout=rollout.id)))
    store.add(record)
    return record
