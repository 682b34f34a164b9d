"""Freezing a set of tasks with their verifier versions, so that an experiment's rewards do not change."""

from typing_extensions import TypedDict

from swe_flywheel.environments.records import Freeze, Member
from swe_flywheel.environments.sets.membership import check_set_name
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.readiness import offer_set


class SetSummary(TypedDict):
    """A set's name and size. A frozen set is named `NAME@N`."""

    name: str
    tasks: int
    frozen: bool


class FrozenSet(SetSummary):
    """What freezing a set pinned, and what it left out."""

    versions: dict[str, int]
    """The verifier version of each task."""
    forgeable: list[str]
    skipped: dict[str, str]
    """Why each task that was left out is held back."""


def freeze_set(home: Home, name: str, as_is: bool) -> FrozenSet:
    """Pin the set's active tasks to their verifiers, which are hardened first unless `as_is`.

    A set that has not changed since it was last frozen keeps that number.
    """
    store = home.store
    offer = offer_set(home, on_threads, check_set_name(name), as_is)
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


def list_sets(store: Store) -> list[SetSummary]:
    """List the sets by name, each followed by its frozen copies, oldest first."""
    live = [SetSummary(name=name, tasks=count, frozen=False) for name, count in store.tally(Member, "set").items()]
    frozen = [SetSummary(name=freeze.id, tasks=len(freeze.versions), frozen=True) for freeze in store.find(Freeze)]
    return sorted(live + frozen, key=lambda summary: summary["name"].partition("@")[0])
