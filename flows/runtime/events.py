"""The Prefect events that an automation can act on."""

from collections.abc import Mapping
from typing import Any, Literal

from prefect.events import emit_event

from swe_flywheel.flows.records import Stage
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say

Event = Literal["gate.failed", "false-positives.jumped", "checkpoint.promoted", "budget.spent"]


def emit(event: Event, set_name: str, **payload: Any) -> None:
    resource = {"prefect.resource.id": f"flywheel.set.{set_name}", "prefect.resource.name": set_name}
    emit_event(f"flywheel.{event}", resource, payload=payload)


def note_audit(home: Home, set_name: str, report: Mapping[str, Any]) -> None:
    """Keeps the audit's figures, and compares them with the last that measured anything."""
    earlier = home.store.find(Stage, run=(series := Stage.audits_of(set_name)))
    figures = {name: value for name, value in report.items() if name not in ("findings", "flagged")}
    rates = [rate for one in earlier if (rate := one.result["false_positive_rate"])["value"] is not None]
    now = report["false_positive_rate"]
    if rates and (now["value"] or 0) - rates[-1]["value"] >= home.settings.audit.jump:
        say(f"Wrong patches that pass rose from {rates[-1]['value']:.1%} to {now['value']:.1%}.")
        emit("false-positives.jumped", set_name, before=rates[-1], now=now)
    home.store.add(Stage(id=f"{series}/{len(earlier)}", run=series, result=figures))
