"""Freezing a set, so that an experiment's rewards do not move."""

from typing import Any

from swe_flywheel.environments.records import Freeze, Member
from swe_flywheel.environments.sets import check_set_name
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.store import Store
from swe_flywheel.verifiers.cases import active_cases


def freeze_set(store: Store, name: str) -> dict[str, Any]:
    """Its active tasks with their verifiers. A set that has not changed keeps its last number."""
    versions = {case.task.id: case.verifier.version for case in active_cases(store, check_set_name(name))}
    if not versions:
        raise InputError(f"every task of the set {name!r} is quarantined, so there is nothing to freeze")
    earlier = store.find(Freeze, set=name)
    if not earlier or earlier[-1].versions != versions:
        store.add(Freeze(id=f"{name}@{len(earlier) + 1}", set=name, versions=versions))
    freeze = store.find(Freeze, set=name)[-1]
    return {"name": freeze.id, "tasks": len(freeze.versions), "frozen": True, "versions": freeze.versions}


def list_sets(store: Store) -> list[dict[str, Any]]:
    live = [{"name": name, "tasks": count, "frozen": False} for name, count in store.tally(Member, "set").items()]
    frozen = [{"name": one.id, "tasks": len(one.versions), "frozen": True} for one in store.find(Freeze)]
    return sorted(live + frozen, key=lambda one: str(one["name"]).partition("@")[0])
