"""What a home holds, across all layers."""

from collections import Counter
from typing import Any

from swe_flywheel.environments.records import Environment, Member, Source, Task
from swe_flywheel.environments.sources.mining_log import funnel, standing_rejections, tasks_in_sets
from swe_flywheel.flows.records import Iteration
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.selection import chosen_backend
from swe_flywheel.infra.settings.schema import KINDS
from swe_flywheel.trainer.checkpoints.registry import promoted_checkpoint
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.verifiers.records import Label, Quarantine, Rollout, Verifier


def status(home: Home) -> dict[str, Any]:
    store, promoted = home.store, promoted_checkpoint(home)
    tasks = tasks_in_sets(store)
    quarantined = [one.id for one in store.find(Quarantine)]
    rejections = standing_rejections(store, tasks)
    return {
        "home": str(home.path),
        "sandbox": chosen_backend(home.path, home.settings.sandbox),
        "prefect_ui": PrefectServer(home.path).address(),
        "ui_login": PrefectServer(home.path).login(),
        "sources": [source.location for source in store.find(Source)],
        "environments": store.count(Environment),
        "tasks": len(tasks),
        "tasks_by_kind": dict(Counter(task.kind for task in tasks)),
        "tasks_by_split": dict(Counter(task.split for task in tasks)),
        "sets": store.tally(Member, "set"),
        "rejected": funnel(tasks, rejections)["rejected"],
        "funnel": {
            kind: funnel([one for one in tasks if one.kind == kind], [one for one in rejections if one.kind == kind])
            for kind in KINDS
            if any(one.kind == kind for group in (tasks, rejections) for one in group)
        },
        "quarantined": len(quarantined) - len(store.find(Verifier, id=list(map(_next_version, quarantined)))),
        "verifier_revisions": store.count(Verifier) - store.count(Task),
        "rollouts": store.tally(Rollout, "origin"),
        "labels": store.count(Label),
        "checkpoints": {checkpoint.id: checkpoint.kind for checkpoint in store.find(Checkpoint)},
        "promoted": promoted and promoted.id,
        "iterations": store.count(Iteration),
    }


def _next_version(verifier: str) -> str:
    """It ends the quarantine of the one before."""
    task, _, version = verifier.partition("@")
    return f"{task}@{int(version) + 1}"
