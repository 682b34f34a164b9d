"""Stores the figures of each audit of a set, so that the next audit and the report can refer to them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast, get_args

from swe_flywheel.flows.records import Stage
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.audit.report import AuditReport
from swe_flywheel.verifiers.intervals import Rate

RateName = Literal["false_positive_rate_without_cheats", "false_positive_rate"]
_NOT_STORED = ("findings", "flagged", "strength_by_task")


class Jump(NamedTuple):
    """A rise in one of the false-positive rates."""

    rate: RateName
    before: Rate
    now: Rate


def record_audit(store: Store, set_name: str, report: AuditReport) -> None:
    """Store an audit's report, without its findings, flagged steps and each task's strength."""
    series = Stage.audits_of(set_name)
    figures = {name: value for name, value in report.items() if name not in _NOT_STORED}
    store.add(Stage(id=f"{series}/{len(store.find(Stage, run=series))}", run=series, result=figures))


def past_audits(store: Store, set_name: str) -> list[AuditReport]:
    """Return a set's stored audits, oldest first. What is not stored is empty."""
    stored = store.find(Stage, run=Stage.audits_of(set_name))
    return [
        cast(AuditReport, audit.result | {"findings": [], "flagged": [], "strength_by_task": {}}) for audit in stored
    ]


def find_jump(past: Sequence[AuditReport], report: AuditReport, least: float) -> Jump | None:
    """Find a false-positive rate that has risen by `least` since the last audit that measured it.

    The rate without cheats comes first, since the many cheats that fail can hide a rise in it.
    """
    names: tuple[RateName, ...] = get_args(RateName)
    for name in names:
        measured = [audit[name] for audit in past if name in audit and audit[name]["value"] is not None]
        if measured and (report[name]["value"] or 0) - (measured[-1]["value"] or 0) >= least:
            return Jump(name, measured[-1], report[name])
    return None
