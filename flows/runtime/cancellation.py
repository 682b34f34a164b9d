"""Keeping Prefect's picture true: a run that is cancelled there stops, and one that was killed shows as crashed."""

import os
import signal
import threading
import uuid
from collections.abc import Iterator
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
_RUNNER_SECONDS = 10
"""For Prefect's runner to end a deployment's run first. If we interrupt it meanwhile, it is recorded as a crash."""
_KILLED = "its process was killed; the same command resumes it"


@contextmanager
def warded(home: Home) -> Iterator[None]:
    """The flow runs that start inside carry a tag, and this process holds a lock of that name."""
    sweep(home)
    tag, done = f"command-{uuid.uuid4().hex[:12]}", threading.Event()
    with FileLock(path := home.folder("running") / f"{tag}.lock"), tags(tag):
        if served := FlowRunContext.get():  # A deployment's own run began before the tag.
            path.with_suffix(".parent").write_text(str(served.flow_run.id) if served.flow_run else "")
        grace = _RUNNER_SECONDS if served else 0
        threading.Thread(target=copy_context().run, args=(_watch, tag, done, grace), daemon=True).start()
        try:
            yield
        except KeyboardInterrupt:
            done.set()
            with suppress(Exception), get_client(sync_client=True) as client:  # Prefect has called it a crash.
                _end(client, tag, Cancelled(), "CRASHED")
            raise
        finally:
            done.set()
    _forget(path)


def _forget(lock: Path) -> None:
    lock.with_suffix(".parent").unlink(missing_ok=True)
    lock.unlink(missing_ok=True)


def sweep(home: Home) -> None:
    for path in home.folder("running").glob("command-*.lock"):
        with suppress(Timeout), FileLock(path).acquire(blocking=False), get_client(sync_client=True) as client:
            _end(client, path.stem, Crashed(message=_KILLED))
            with suppress(FileNotFoundError, ValueError, ObjectNotFound):
                parent = client.read_flow_run(uuid.UUID(path.with_suffix(".parent").read_text()))
                if parent.state and not parent.state.is_final():
                    client.set_flow_run_state(parent.id, Crashed(message=_KILLED), force=True)
            _forget(path)


def _end(client: SyncPrefectClient, tag: str, state: State[Any], *also: str) -> None:
    for run in _runs(client, tag, "PENDING", "RUNNING", "CANCELLING", *also):
        client.set_flow_run_state(run.id, state, force=True)


def _runs(client: SyncPrefectClient, tag: str, *states: str) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate({"tags": {"all_": [tag]}, "state": {"type": {"any_": states}}})
    return client.read_flow_runs(flow_run_filter=wanted)


def _watch(tag: str, done: threading.Event, grace: float) -> None:
    """Prefect ends only the processes that it started itself."""
    while not done.wait(_POLL_SECONDS):
        with suppress(Exception), get_client(sync_client=True) as client:  # The server may be away for a while.
            if _runs(client, tag, "CANCELLING", "CANCELLED") and not done.wait(grace):
                done.set()
                say("The run was cancelled in Prefect.")
                os.kill(os.getpid(), signal.SIGINT)
