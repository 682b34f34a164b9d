"""Finds the unfinished run that a request resumes, or starts a new one."""

from swe_flywheel.flows.records import Iteration, Run, Stage
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.records import Checkpoint


def request_key(request: object, iterations: int, start: Checkpoint) -> str:
    """Hash what was asked for. Of the checkpoint only the base model counts, since the run itself may promote one."""
    return stable_id(request, iterations, start.model)


def open_run(store: Store, key: str, iterations: int, start: Checkpoint, grows: bool = False) -> Run:
    """Return the unfinished run with this request key, or else store and return a new run."""
    runs = store.find(Run)
    for run in runs:
        if run.request == key and _is_resumable(store, run):
            say(f"Resuming run {run.id}")
            return run
    run = Run(id=stable_id(key, len(runs)), request=key, iterations=iterations, start=start.id, grows=grows)
    store.add(start, run)
    return run


def latest_run(store: Store, key: str) -> Run | None:
    """Return the newest run with this request key, finished or not."""
    return next((run for run in reversed(store.find(Run)) if run.request == key), None)


def give_up(store: Store, run: Run) -> None:
    """Mark a run so that it is never resumed."""
    store.add(Stage(id=_given_up_id(run), run=run.id, result={}))


def _is_resumable(store: Store, run: Run) -> bool:
    return not store.get(Stage, _given_up_id(run)) and len(store.find(Iteration, run=run.id)) < run.iterations


def _given_up_id(run: Run) -> str:
    return f"{run.id}/given up"
