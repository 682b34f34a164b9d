"""The hardening stage: revise each verifier that is fresh, outdated or has findings, and regrade its rollouts."""

from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.records import Rejected
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.storage.records import Record
from swe_flywheel.verifiers.audit.labelling import Opinion
from swe_flywheel.verifiers.audit.stage import draw_audit_inputs, open_oracle
from swe_flywheel.verifiers.audit.task_errors import TaskError, catch_task_errors, report_task_errors
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.edits import Unmendable, with_notes
from swe_flywheel.verifiers.hardening.renewal.checks import has_outdated_checks
from swe_flywheel.verifiers.hardening.renewal.measuring import Measurement, measure_again
from swe_flywheel.verifiers.hardening.renewal.trees import is_outdated
from swe_flywheel.verifiers.hardening.renewal.verifier import renewed_case
from swe_flywheel.verifiers.hardening.results import HardeningReport, QuarantineRow, version_step
from swe_flywheel.verifiers.hardening.revision import Revision
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.records import CHECKS_VERSION, AuditPass, Doubt, Judgement, Quarantine, Rollout, Verifier
from swe_flywheel.verifiers.rollouts.grades_and_labels import as_grade, as_label
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


class HardeningOrder(NamedTuple):
    """One task for a worker to harden."""

    history: TaskHistory
    measured: Measurement | Rejected | None
    """For an outdated task, its new baseline, or why it has none."""

    @property
    def progress_label(self) -> str:
        """What a person is shown while a worker has this order."""
        return self.history.progress_label


def harden(home: Home, fanout: Fanout, histories: Sequence[TaskHistory], dry_run: bool = False) -> HardeningReport:
    """Harden each audited task that needs it, and store the new versions and quarantines unless `dry_run`."""
    pending = [history for history in histories if history.inputs and _needs_hardening(history)]
    measured = measure_again(home, fanout, [history.case for history in pending if is_outdated(history.case)])
    orders = [HardeningOrder(history, measured.get(history.case.task.id)) for history in pending]
    results = with_progress("Hardening", fanout(home, harden_task, orders), len(orders))
    revised = []
    quarantined = []
    errors = {}
    newest = {history.case.task.id: history.case for history in histories}
    for history, records in zip(pending, results, strict=True):
        if isinstance(records, TaskError):
            errors[history.case.task.id] = records
            continue
        if not dry_run:
            home.store.add(*records)
        for record in records:
            if isinstance(record, Verifier):
                revised.append(version_step(record))
                newest[record.task] = history.case.but(verifier=record, quarantine=None)
            elif isinstance(record, Quarantine) and not history.case.quarantine:
                quarantined.append(QuarantineRow(task=record.task, reason=record.reason))
    report_task_errors(errors, len(histories))
    skipped = [history.case.task.id for history in histories if history.case.task.id in errors or not history.inputs]
    left_out = {*skipped, *(row["task"] for row in quarantined)}
    reached = {history.case.task.id for history in histories if history.reached}
    unreached = [
        task
        for task, case in newest.items()
        if not (task in left_out or case.quarantine) and not (task in reached and _seals_the_change(home, case))
    ]
    return {
        "revised": revised,
        "quarantined": quarantined,
        "skipped": skipped,
        "unreached": unreached,
        "dry_run": dry_run,
    }


def _seals_the_change(home: Home, case: Case) -> bool:
    """Say whether a pin or a witness tells the starting tree from gold. The oracle may reach only what is free."""
    return any(check.shows_the_change for check in case.sealed_checks(home))


def _needs_hardening(history: TaskHistory) -> bool:
    """Say whether the task has findings, is quarantined or outdated, or has a verifier that hardening has not seen."""
    verifier = history.case.verifier
    settled = any(audit_pass.settled and audit_pass.version == verifier.version for audit_pass in history.audit_passes)
    is_fresh = not (verifier.hardened or settled)
    is_old = is_outdated(history.case) or has_outdated_checks(history) or history.has_new_advice
    return bool(history.actionable_findings() or history.case.quarantine or is_fresh or is_old)


@catch_task_errors
def harden_task(home: Home, order: HardeningOrder) -> list[Record]:
    """Harden one task on a worker. Return the records of a new version, a quarantine, or that nothing changed."""
    history, measured = order
    case = history.case
    old_grader = Grader(home, case, history.known)
    try:
        if measured:
            history = _renewed(home, history, measured)
            old_grader = Grader(home, history.case, history.known)
        inputs = draw_audit_inputs(old_grader.context) if has_outdated_checks(history) else None
        revision = _revise(old_grader, history, open_oracle(old_grader.context, history, inputs), bool(measured))
    except Unmendable as error:
        return [Quarantine(id=case.verifier.id, task=case.task.id, reason=str(error)), *old_grader.new_results()]
    grader = revision.grader
    if case.quarantine:
        grader = grader.with_verifier(with_notes(grader.case.verifier, "released from quarantine"))
    if grader.case.verifier.changes:
        return records_of_new_version(grader, history, revision.opinions, inputs)
    settled = AuditPass(
        id=stable_id(case.verifier.id, "settled", CHECKS_VERSION, bool(history.advice)),
        task=case.task.id,
        version=case.verifier.version,
        rollouts=[],
        reached=history.reached,
        settled=True,
        advice=history.advice,
        checks_version=CHECKS_VERSION,
    )
    return [settled, *grader.new_results()]


def _renewed(home: Home, history: TaskHistory, measured: Measurement | Rejected) -> TaskHistory:
    """Return the history under its new baseline. If it has none, raise `Unmendable`, or an error to try again later."""
    if isinstance(measured, Rejected):
        raise Unmendable(measured.reason) if measured.lasting else FlywheelError(measured.reason)
    return history.but(case=renewed_case(home, history.case, measured))


def _revise(grader: Grader, history: TaskHistory, oracle: Oracle, renewed: bool) -> Revision:
    """Run a revision. If it fails, try without a model's labels, and then by extending the statement.

    What a model proposed is not worth losing a task for, and relaxed tests may be what let a wrong patch through.
    """
    revision = Revision(grader, history, oracle, extend_statement=False, renewed=renewed)
    try:
        revision.run()
        return revision
    except Unmendable:
        trusted = {rollout: label for rollout, label in history.labels.items() if label.source != "model"}
        if len(trusted) < len(history.labels):
            return _revise(grader, history.but(labels=trusted), oracle, renewed)
        if not revision.relaxed_tests:
            raise
    revision = Revision(grader, history, oracle, extend_statement=True, renewed=renewed)
    revision.run()
    return revision


def records_of_new_version(
    grader: Grader, history: TaskHistory, opinions: Sequence[tuple[Rollout, Opinion]] = (), inputs: str | None = None
) -> list[Record]:
    """Regrade every rollout that saw the statement of the grader's verifier, and return all that is to be stored.

    That is the verifier, the grades and check results, and the probes, labels and doubts among `opinions`.
    `inputs` is the blob of the oracle's inputs, if they are newer than the history's.
    """
    case = grader.case
    verifier = case.verifier
    stored = {rollout.id for rollout in history.rollouts}
    probes = [rollout for rollout, _ in opinions if rollout.id not in stored]
    if verifier.statement != history.case.verifier.statement:
        history = history.but(outdated=frozenset(range(verifier.version)), grades={})
    grades = [
        as_grade(rollout, case, grader.grade(grader.home.blobs.get(rollout.patch), quick=True))
        for rollout in [*history.gradable(), *probes]
    ]
    labels = [
        as_label(rollout, opinion, verifier.version) for rollout, opinion in opinions if isinstance(opinion, Judgement)
    ]
    used = tuple(rollout.id for rollout in (*history.rollouts, *probes))
    records: list[Record] = [verifier.but(used=used), *probes, *labels, *grades, *grader.new_results()]
    if opinions:
        audit_pass = AuditPass(
            id=stable_id(verifier.id, "gate"),
            task=verifier.task,
            version=verifier.version,
            rollouts=[rollout.id for rollout, _ in opinions],
            reached=history.reached,
            inputs=inputs or history.inputs,
            probed=False,
            doubts={rollout.id: opinion for rollout, opinion in opinions if isinstance(opinion, Doubt)},
        )
        records.append(audit_pass)
    return records
