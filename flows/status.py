"""What a home holds, across all layers."""

from typing import Any

from swe_flywheel.environments.records import Environment, Member, Rejection, Source, Task
from swe_flywheel.flows.records import Iteration
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.selection import chosen_backend
from swe_flywheel.trainer.checkpoints import promoted_checkpoint
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.verifiers.records import Label, Quarantine, Rollout, Verifier


def status(home: Home) -> dict[str, Any]:
    store, promoted = home.store, promoted_checkpoint(home)
    return {
        "home": str(home.path),
        "sandbox": chosen_backend(home.path, home.settings.sandbox),
        "prefect_ui": PrefectServer(home.path).address(),
        "sources": [source.location for source in store.find(Source)],
        "environments": store.count(Environment),
        "tasks": store.count(Task),
        "tasks_by_kind": store.tally(Task, "kind"),
        "tasks_by_split": store.tally(Task, "split"),
        "sets": store.tally(Member, "set"),
        "rejected": store.tally(Rejection, "reason"),
        "quarantined": store.count(Quarantine),
        "verifier_revisions": store.count(Verifier) - store.count(Task),
        "rollouts": store.tally(Rollout, "origin"),
        "labels": store.count(Label),
        "checkpoints": {checkpoint.id: checkpoint.kind for checkpoint in store.find(Checkpoint)},
        "promoted": promoted and promoted.id,
        "iterations": store.count(Iteration),
    }
