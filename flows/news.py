"""Whether anything has happened since the last scheduled run, that another could take up."""

from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.sources import Fetched
from swe_flywheel.environments.trees import tree_digest
from swe_flywheel.flows.records import Iteration, Run, Stage
from swe_flywheel.infra.store import Store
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


def news(store: Store, request: str, seen: dict[str, Any]) -> list[str]:
    """In words. Only a person's labels count, since every audit adds others."""
    last = next((one for one in reversed(store.find(Run)) if one.request == request), None)
    if last is None:
        return ["this is the first run"]
    began, ended = (store.get(Stage, f"{last.id}/{name}") for name in ("outlook", "versions"))
    if not (began and ended) or len(store.find(Iteration, run=last.id)) < last.iterations:
        return ["the last run did not finish"]
    found = {
        "new commits": any(began.result["heads"].get(source) != head for source, head in seen["heads"].items()),
        "a promoted checkpoint": began.result["start"] != seen["start"],
        "new labels": any(one.source == "person" for one in store.after(Label, began.result["labels"])[0]),
        "new verifier versions": store.position(Verifier) > ended.result["versions"],
    }
    return [what for what, there in found.items() if there]
