"""Decides whether a scheduled run has anything to do, by comparing the home with notes on the run before it."""

from collections.abc import Sequence
from typing import Literal

from typing_extensions import TypedDict

from swe_flywheel.environments.files.trees import tree_digest
from swe_flywheel.environments.records import Member
from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.flows.records import Run, Stage
from swe_flywheel.flows.runs import give_up, latest_run
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.records import Label, Verifier

_Note = Literal["outlook", "versions", "failed"]
"""The stored notes on a run: its snapshot at the start, the verifier versions at its end, and that it failed."""


class LoopSnapshot(TypedDict):
    """What a run sees when it starts."""

    heads: dict[str, str]
    """By source id, its newest commit, or the digest of its files if it has no history."""
    start: str
    """The checkpoint to start from. A run's own promotion therefore counts as a change for the next run."""
    labels: int
    """The store's position in the table of labels."""


def take_snapshot(store: Store, sources: Sequence[FetchedSource], start: str) -> LoopSnapshot:
    """Describe what a run that started now, from the checkpoint `start`, would see."""
    heads = {
        source.location.id: source.history.head if source.history else tree_digest(source.tree) for source in sources
    }
    return LoopSnapshot(heads=heads, start=start, labels=store.position(Label))


def note_start(store: Store, run: Run, snapshot: LoopSnapshot) -> None:
    """Store what the run saw at its start. A resumed run keeps its first snapshot, since it does not mine again."""
    store.add(Stage(id=_note_id(run, "outlook"), run=run.id, result=dict(snapshot)))


def note_end(store: Store, run: Run) -> None:
    """Store which verifier versions existed when the run ended, so that its own do not count as a change."""
    store.add(Stage(id=_note_id(run, "versions"), run=run.id, result={"versions": store.position(Verifier)}))


def note_failure(store: Store, run: Run) -> None:
    """Store that the run ended with an error."""
    store.add(Stage(id=_note_id(run, "failed"), run=run.id, result={}))


def give_up_if_failed(store: Store, key: str, snapshot: LoopSnapshot) -> None:
    """Abandon the request's last run if it failed and there are new commits since.

    The run may need those commits to succeed, and resuming it would never mine them.
    """
    last_run = latest_run(store, key)
    if last_run and store.get(Stage, _note_id(last_run, "failed")):
        start_note = store.get(Stage, _note_id(last_run, "outlook"))
        if start_note and _has_new_commits(start_note, snapshot):
            give_up(store, last_run)


def reasons_to_run(store: Store, key: str, set_name: str, snapshot: LoopSnapshot) -> list[str]:
    """List, in words, what has changed since the request's last run. An empty list means there is nothing to do.

    Only a person's labels count, since every audit adds others.
    """
    last_run = latest_run(store, key)
    if last_run is None:
        return ["this is the first run"]
    start_note = store.get(Stage, _note_id(last_run, "outlook"))
    end_note = store.get(Stage, _note_id(last_run, "versions"))
    if not (start_note and end_note):
        return ["the last run did not finish"]
    tasks = {member.task for member in store.find(Member, set=set_name)}
    new_labels, _ = store.after(Label, start_note.result["labels"])
    new_verifiers, _ = store.after(Verifier, end_note.result["versions"])
    changes = {
        "new commits": _has_new_commits(start_note, snapshot),
        "a promoted checkpoint": start_note.result["start"] != snapshot["start"],
        "new labels": any(label.source == "person" and label.task in tasks for label in new_labels),
        "new verifier versions": any(verifier.task in tasks for verifier in new_verifiers),
    }
    return [reason for reason, happened in changes.items() if happened]


def _note_id(run: Run, note: _Note) -> str:
    return f"{run.id}/{note}"


def _has_new_commits(start_note: Stage, snapshot: LoopSnapshot) -> bool:
    old_heads = start_note.result["heads"]
    return any(old_heads.get(source) != head for source, head in snapshot["heads"].items())
