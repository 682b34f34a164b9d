"""Emits the Prefect events that an automation can act on."""

from typing import Literal

from prefect.events import emit_event

EventName = Literal["gate.failed", "false-positives.jumped", "checkpoint.promoted", "budget.spent"]


def emit(event: EventName, set_name: str, **payload: object) -> None:
    """Emit `flywheel.EVENT`, with the set as its resource."""
    resource = {"prefect.resource.id": f"flywheel.set.{set_name}", "prefect.resource.name": set_name}
    emit_event(f"flywheel.{event}", resource, payload=payload)
