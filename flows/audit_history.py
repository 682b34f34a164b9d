"""Stores the figures of each audit of a set, so that the next audit and the report can refer to them."""

from typing import cast

from swe_flywheel.flows.records import Stage
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.audit.report import AuditReport


def record_audit(store: Store, set_name: str, report: AuditReport) -> None:
    """Store an audit's report, without its lists of findings and flagged steps."""
    series = Stage.audits_of(set_name)
    figures = {name: value for name, value in report.items() if name not in ("findings", "flagged")}
    store.add(Stage(id=f"{series}/{len(store.find(Stage, run=series))}", run=series, result=figures))


def past_audits(store: Store, set_name: str) -> list[AuditReport]:
    """Return a set's stored audits, oldest first. Their findings and flagged steps are empty."""
    stored = store.find(Stage, run=Stage.audits_of(set_name))
    return [cast(AuditReport, audit.result | {"findings": [], "flagged": []}) for audit in stored]
