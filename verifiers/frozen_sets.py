"""Freezing a set, so that an experiment's rewards do not move."""

from typing import Any

from swe_flywheel.environments.records import Freeze, Member
from swe_flywheel.environments.sets.membership import check_set_name
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.readiness import offer_set


def freeze_set(home: Home, name: str, as_is: bool) -> dict[str, Any]:
    """Pin its active tasks with their verifiers, hardened first. A set that has not changed keeps its last number."""
    store, offer = home.store, offer_set(home, on_threads, check_set_name(name), as_is)
    versions = {case.task.id: case.verifier.version for case in offer.take()}
    if not versions:
        raise InputError(f"every task of the set {name!r} is quarantined, so there is nothing to freeze")
    earlier = store.find(Freeze, set=name)
    if not earlier or earlier[-1].versions != versions:
        store.add(Freeze(id=f"{name}@{len(earlier) + 1}", set=name, versions=versions))
    freeze = store.find(Freeze, set=name)[-1]
    return {
        "name": freeze.id,
        "tasks": len(freeze.versions),
        "frozen": True,
        "versions": freeze.versions,
        "forgeable": [case.task.id for case in offer.cases if case.verifier.forgeable],
        "skipped": offer.explanations(),
    }


def list_sets(store: Store) -> list[dict[str, Any]]:
    live = [{"name": name, "tasks": count, "frozen": False} for name, count in store.tally(Member, "set").items()]
    frozen = [{"name": one.id, "tasks": len(one.versions), "frozen": True} for one in store.find(Freeze)]
    return sorted(live + frozen, key=lambda one: str(one["name"]).partition("@")[0])
