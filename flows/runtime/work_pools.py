"""Runs a training job as a flow run on a Prefect work pool, whose workers see the home at the same path."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

from prefect import flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.jobs.process import Ended, Launch, await_end, throttled
from swe_flywheel.infra.processes import cause_in_log
from swe_flywheel.infra.progress import say


@flow(name="training job")
def training_job(folder: str, python: str | None, arguments: list[str], variables: dict[str, str]) -> None:
    """Run the training process on a worker of the pool, appending its output to the job's log."""
    if not Path(folder).is_dir():
        raise FlywheelError(f"this worker does not see {folder}; give the pool's jobs a volume with the home")
    log = Path(folder, "job.log")
    argv = [python or sys.executable, *arguments]
    with log.open("ab") as output:
        process = subprocess.run(argv, stdout=output, stderr=output, cwd=folder, env=os.environ | variables)
    if process.returncode:
        raise FlywheelError(cause_in_log(log))


@contextmanager
def on_work_pool(launch: Launch) -> Iterator[Ended]:
    """Submit the job to its work pool, and yield a function that says how it ended, or None while it runs."""
    with get_client(sync_client=True) as client:
        run_id = _submit(client, launch)

        def describe_end() -> str | None:
            state = client.read_flow_run(run_id).state
            if state and (state.is_cancelled() or state.is_cancelling()):
                raise FlywheelError("the training job was cancelled in Prefect; the same command resumes it")
            if state and state.is_final():
                return f"as {state.name} ({state.message or 'no message'})"
            return None

        try:
            yield throttled(describe_end)
        finally:
            _withdraw(client, run_id)


def _submit(client: SyncPrefectClient, launch: Launch) -> UUID:
    """Create a flow run of `training_job` on the work pool, and return its id."""
    settings = launch.settings
    name = str(settings.work_pool)
    try:
        pool = client.read_work_pool(name)
    except ObjectNotFound:
        raise InputError(f"there is no work pool {name!r}; see launcher.work_pool and PREFECT_API_URL") from None
    waiting = "" if pool.status == "READY" else f"; it waits for `prefect worker start --pool {name}`"
    say(f"Sending the job to the work pool {name}{waiting}")
    deployment = client.create_deployment(
        client.create_flow(training_job), name, work_pool_name=name, entrypoint=f"{__name__}.{training_job.fn.__name__}"
    )
    parameters = {
        "folder": str(launch.folder),
        "python": settings.python,
        "arguments": launch.arguments(),
        "variables": launch.variables(),
    }
    return client.create_flow_run_from_deployment(
        deployment,
        parameters=parameters,
        name=f"job {launch.folder.name}",
        job_variables=settings.job_variables,
    ).id


def _withdraw(client: SyncPrefectClient, run_id: UUID) -> None:
    """Wait for the flow run to stop, and cancel it if it has not ended. A started job ends when its lease does."""

    def stopped_state() -> str | None:
        state = client.read_flow_run(run_id).state
        return state.name if state and not state.is_running() else None

    await_end(stopped_state)
    state = client.read_flow_run(run_id).state
    if state and not state.is_final():
        client.set_flow_run_state(run_id, Cancelled() if state.is_scheduled() else Cancelling())
