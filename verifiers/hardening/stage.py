"""The hardening stage: revise each verifier that is fresh or has findings, and regrade its rollouts."""

from collections.abc import Sequence
from typing import Any

from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.storage.store import Record
from swe_flywheel.verifiers.audit.labelling import Opinion
from swe_flywheel.verifiers.audit.stage import open_oracle
from swe_flywheel.verifiers.audit.task_errors import TaskError, guarded, tell
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.edits import Unmendable, noting
from swe_flywheel.verifiers.hardening.revision import Revision
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.records import AuditPass, Doubt, Judgement, Quarantine, Rollout, Verifier
from swe_flywheel.verifiers.rollouts.batch_grading import as_grade, as_label
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


def harden(home: Home, fanout: Fanout, dossiers: Sequence[TaskHistory], dry_run: bool = False) -> dict[str, Any]:
    due = [dossier for dossier in dossiers if dossier.inputs and _is_due(dossier)]
    revised, quarantined, mishaps = [], [], {}
    for dossier, records in zip(due, with_progress("Hardening", fanout(home, harden_task, due), len(due)), strict=True):
        if isinstance(records, TaskError):
            mishaps[dossier.case.task.id] = records
            continue
        if not dry_run:
            home.store.add(*records)
        for outcome in records[:1]:
            if isinstance(outcome, Verifier):
                versions = {"from": outcome.version - 1, "to": outcome.version}
                revised.append({"task": outcome.task, **versions, "changes": list(outcome.changes)})
            elif isinstance(outcome, Quarantine) and not dossier.case.quarantine:
                quarantined.append({"task": outcome.task, "reason": outcome.reason})
    tell(mishaps, len(dossiers))
    skipped = [one.case.task.id for one in dossiers if one.case.task.id in mishaps or not one.inputs]
    return {"revised": revised, "quarantined": quarantined, "skipped": skipped, "dry_run": dry_run}


def _is_due(dossier: TaskHistory) -> bool:
    verifier = dossier.case.verifier
    settled = any(one.settled and one.version == verifier.version for one in dossier.examinations)
    return bool(dossier.mendable() or dossier.case.quarantine or not (verifier.hardened or settled))


@guarded
def harden_task(home: Home, dossier: TaskHistory) -> list[Record]:
    """The new version or the quarantine, if there is either, and then what goes with it."""
    grader, case = Grader(home, dossier.case, dossier.known), dossier.case
    try:
        revision = _revise(grader, dossier, open_oracle(grader, dossier))
    except Unmendable as error:
        return [Quarantine(id=case.verifier.id, task=case.task.id, reason=str(error)), *grader.fresh]
    if case.quarantine:
        grader.case = grader.case.but(verifier=noting(grader.case.verifier, "released from quarantine"))
    if not grader.case.verifier.changes:
        about = {"task": case.task.id, "version": case.verifier.version, "reached": dossier.reached, "rollouts": []}
        settled = AuditPass.model_validate(about | {"id": stable_id(case.verifier.id, "settled"), "settled": True})
        return [settled, *grader.fresh]
    return new_version(grader, dossier, revision.judged)


def _revise(grader: Grader, dossier: TaskHistory, oracle: Oracle) -> Revision:
    """If relaxed tests let a wrong patch through, the statement is completed instead."""
    revision = Revision(grader, dossier, oracle, by_telling=False)
    try:
        revision.carry_out()
        return revision
    except Unmendable:
        trusted = {name: label for name, label in dossier.labels.items() if label.source != "model"}
        if len(trusted) < len(dossier.labels):  # What a model proposed is not worth a task.
            return _revise(grader, dossier.but(labels=trusted), oracle)
        if not revision.relaxed_tests:
            raise
    revision = Revision(grader, dossier, oracle, by_telling=True)
    revision.carry_out()
    return revision


def new_version(grader: Grader, dossier: TaskHistory, judged: Sequence[tuple[Rollout, Opinion]] = ()) -> list[Record]:
    """The grader's verifier, and its grades of every rollout that saw its statement."""
    verifier, known = grader.case.verifier, {one.id for one in dossier.rollouts}
    probes = [one for one, _ in judged if one.id not in known]
    if verifier.statement != dossier.case.verifier.statement:
        dossier = dossier.but(outdated=frozenset(range(verifier.version)), grades={})
    rollouts = [*dossier.current(), *probes]
    grades = [
        as_grade(one, grader.case, grader.grade(grader.home.blobs.get(one.patch), quick=True)) for one in rollouts
    ]
    examination = AuditPass(
        id=stable_id(verifier.id, "gate"),
        task=verifier.task,
        version=verifier.version,
        rollouts=[one.id for one, _ in judged],
        reached=dossier.reached,
        inputs=dossier.inputs,
        probed=False,
        doubts={one.id: found for one, found in judged if isinstance(found, Doubt)},
    )
    labels = [as_label(one, found, verifier.version) for one, found in judged if isinstance(found, Judgement)]
    used = verifier.but(used=tuple(one.id for one in (*dossier.rollouts, *probes)))
    return [used, *probes, *labels, *grades, *grader.fresh, *([examination] if judged else [])]
