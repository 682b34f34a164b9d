"""Whether anything has happened since the last scheduled run, that another could take up."""

from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.files.trees import tree_digest
from swe_flywheel.environments.records import Member
from swe_flywheel.environments.sources.fetch import Fetched
from swe_flywheel.flows.records import Run, Stage
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.records import Label, Verifier


def outlook(store: Store, fetched: Sequence[Fetched], start: str) -> dict[str, Any]:
    """What a run that began now would see. Its own promotion is news to the next."""
    heads = {one.location.id: one.history.head if one.history else tree_digest(one.tree) for one in fetched}
    return {"heads": heads, "start": start, "labels": store.position(Label)}


def note_start(store: Store, run: Run, seen: dict[str, Any]) -> None:
    """A run that is resumed keeps its first note, since it does not mine again."""
    store.add(Stage(id=f"{run.id}/outlook", run=run.id, result=seen))


def note_end(store: Store, run: Run) -> None:
    store.add(Stage(id=f"{run.id}/versions", run=run.id, result={"versions": store.position(Verifier)}))


def note_failure(store: Store, run: Run) -> None:
    store.add(Stage(id=f"{run.id}/failed", run=run.id, result={}))


def give_up_if_failed(store: Store, request: str, seen: dict[str, Any]) -> None:
    """A run that failed may need the new commits, and resuming it would never mine them."""
    if (last := _last(store, request)) and store.get(Stage, f"{last.id}/failed"):
        began = store.get(Stage, f"{last.id}/outlook")
        if began and _has_new_commits(began, seen):
            store.add(Stage(id=f"{last.id}/given up", run=last.id, result={}))


def news(store: Store, request: str, set_name: str, seen: dict[str, Any]) -> list[str]:
    """In words. Only a person's labels count, since every audit adds others."""
    if (last := _last(store, request)) is None:
        return ["this is the first run"]
    began, ended = (store.get(Stage, f"{last.id}/{name}") for name in ("outlook", "versions"))
    if not (began and ended):
        return ["the last run did not finish"]
    tasks = {one.task for one in store.find(Member, set=set_name)}
    labels, versions = store.after(Label, began.result["labels"])[0], store.after(Verifier, ended.result["versions"])[0]
    found = {
        "new commits": _has_new_commits(began, seen),
        "a promoted checkpoint": began.result["start"] != seen["start"],
        "new labels": any(one.source == "person" and one.task in tasks for one in labels),
        "new verifier versions": any(one.task in tasks for one in versions),
    }
    return [what for what, there in found.items() if there]


def _last(store: Store, request: str) -> Run | None:
    return next((one for one in reversed(store.find(Run)) if one.request == request), None)


def _has_new_commits(began: Stage, seen: dict[str, Any]) -> bool:
    return any(began.result["heads"].get(source) != head for source, head in seen["heads"].items())
