"""Keeps a command and its flow runs in step: a cancel in Prefect stops it, and a kill shows there as a crash.

Each command tags its flow runs and holds a file lock named after the tag. A lock file that nobody holds therefore
names the runs of a command that was killed.
"""

import os
import signal
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect import get_client, tags
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say

_POLL_SECONDS = 2
_RUNNER_GRACE_SECONDS = 10
"""For Prefect's runner to end a deployment's run first. If we interrupt it meanwhile, it is recorded as a crash."""
_UNFINISHED_STATES = ("PENDING", "RUNNING", "CANCELLING")
_KILLED_MESSAGE = "its process was killed; the same command resumes it"


@contextmanager
def cancellable(home: Home) -> Iterator[None]:
    """Tag the flow runs that start inside the block, and interrupt this process if one is cancelled in Prefect."""
    mark_killed_runs(home)
    tag = f"command-{uuid.uuid4().hex[:12]}"
    lock_path = home.folder("running") / f"{tag}.lock"
    finished = threading.Event()
    with FileLock(lock_path), tags(tag):
        deployment_run = FlowRunContext.get()
        if deployment_run:  # It began before the tag, so only its id can lead to it.
            _parent_file(lock_path).write_text(str(deployment_run.flow_run.id) if deployment_run.flow_run else "")
        grace_seconds = _RUNNER_GRACE_SECONDS if deployment_run else 0
        arguments = (_interrupt_when_cancelled, tag, finished, grace_seconds)
        threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()
        try:
            yield
        except KeyboardInterrupt:
            finished.set()
            with suppress(Exception), get_client(sync_client=True) as client:  # Prefect has called it a crash.
                _force_state(client, tag, (*_UNFINISHED_STATES, "CRASHED"), Cancelled())
            raise
        finally:
            finished.set()
    _remove_lock(lock_path)


def mark_killed_runs(home: Home) -> None:
    """Mark as crashed the unfinished flow runs of every command whose lock is no longer held."""
    for lock_path in home.folder("running").glob("command-*.lock"):
        with suppress(Timeout), FileLock(lock_path).acquire(blocking=False), get_client(sync_client=True) as client:
            _force_state(client, lock_path.stem, _UNFINISHED_STATES, Crashed(message=_KILLED_MESSAGE))
            with suppress(FileNotFoundError, ValueError, ObjectNotFound):
                parent = client.read_flow_run(uuid.UUID(_parent_file(lock_path).read_text()))
                if parent.state and not parent.state.is_final():
                    client.set_flow_run_state(parent.id, Crashed(message=_KILLED_MESSAGE), force=True)
            _remove_lock(lock_path)


def _parent_file(lock_path: Path) -> Path:
    """Return the file that holds the id of the deployment's flow run, if a deployment started the command."""
    return lock_path.with_suffix(".parent")


def _remove_lock(lock_path: Path) -> None:
    _parent_file(lock_path).unlink(missing_ok=True)
    lock_path.unlink(missing_ok=True)


def _force_state(client: SyncPrefectClient, tag: str, current_states: Sequence[str], new_state: State[Any]) -> None:
    """Give `new_state` to each flow run that has the tag and is in one of `current_states`."""
    for run in _tagged_runs(client, tag, current_states):
        client.set_flow_run_state(run.id, new_state, force=True)


def _tagged_runs(client: SyncPrefectClient, tag: str, states: Sequence[str]) -> list[FlowRun]:
    run_filter = FlowRunFilter.model_validate({"tags": {"all_": [tag]}, "state": {"type": {"any_": states}}})
    return client.read_flow_runs(flow_run_filter=run_filter)


def _interrupt_when_cancelled(tag: str, finished: threading.Event, grace_seconds: float) -> None:
    """Poll Prefect, and send this process SIGINT on a cancel. Prefect ends only processes that it started itself."""
    while not finished.is_set():
        with suppress(Exception), get_client(sync_client=True) as client:  # The server may be away for a while.
            while not finished.wait(_POLL_SECONDS):
                if _tagged_runs(client, tag, ("CANCELLING", "CANCELLED")) and not finished.wait(grace_seconds):
                    finished.set()
                    say("The run was cancelled in Prefect.")
                    os.kill(os.getpid(), signal.SIGINT)
        finished.wait(_POLL_SECONDS)
