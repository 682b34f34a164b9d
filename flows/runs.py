"""Finding the run to resume, or starting a new one."""

from swe_flywheel.flows.records import Iteration, Run, Stage
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.records import Checkpoint


def request_key(request: object, iterations: int, start: Checkpoint) -> str:
    return stable_id(request, iterations, start.model)


def is_open(store: Store, run: Run) -> bool:
    given_up = store.get(Stage, f"{run.id}/given up")
    return not given_up and len(store.find(Iteration, run=run.id)) < run.iterations


def open_run(store: Store, request: object, iterations: int, start: Checkpoint, grows: bool = False) -> Run:
    key, runs = request_key(request, iterations, start), store.find(Run)
    for run in runs:
        if run.request == key and is_open(store, run):
            say(f"Resuming run {run.id}")
            return run
    run = Run(id=stable_id(key, len(runs)), request=key, iterations=iterations, start=start.id, grows=grows)
    store.add(start, run)
    return run
