"""Launch a job that ends when its launcher does, and start it again when it dies."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.jobs.container import in_container
from swe_flywheel.infra.jobs.leases import held_lease
from swe_flywheel.infra.jobs.process import GRACE_SECONDS, Ended, Launch, Starter
from swe_flywheel.infra.processes import cause_in_log
from swe_flywheel.infra.progress import log, say
from swe_flywheel.infra.settings.training import LauncherSettings
from swe_flywheel.infra.text import printable, without_credentials

WaitUntil = Callable[[Callable[[], bool]], None]
_NO_RETRIES = LauncherSettings(retries=0)
_FOLLOWED_BYTES = 1 << 16


@contextmanager
def launch_job(
    module: str,
    folder: Path,
    settings: LauncherSettings = _NO_RETRIES,
    inputs: Sequence[Path] = (),
    on_pool: Starter | None = None,
) -> Iterator[WaitUntil]:
    """Run `module` as a job on `folder` during the block. `on_pool` starts it if the settings name a work pool.

    Yield a function that waits for a condition. It restarts a job that dies, and raises if the job keeps dying.
    """
    start = _choose_starter(settings, on_pool)

    def start_job() -> Ended:
        with ExitStack() as leased:
            lease = leased.enter_context(held_lease(folder / "leases"))
            ended = running.enter_context(start(Launch(module, folder, settings, lease, inputs)))
            running.push(leased.pop_all())  # The lease ends first, which tells the job to stop.
        return ended

    with FileLock(folder / "job.lock"), (folder / "job.log").open("a+b") as output, ExitStack() as running:
        ended = start_job()

        def wait_until(condition: Callable[[], bool]) -> None:
            nonlocal ended
            deaths = 0
            while not condition():
                how = ended()
                if how and not condition():
                    cause = f"the job ended {how}: {cause_in_log(folder / 'job.log')}"
                    deaths += 1
                    if deaths > settings.retries:
                        raise FlywheelError(cause)
                    say(f"Resuming, since {cause}")
                    running.close()
                    ended = start_job()
                _copy_to_flow_log(output)
                time.sleep(0.05)

        try:
            yield wait_until
        finally:
            running.close()
            _copy_to_flow_log(output)


def _choose_starter(settings: LauncherSettings, on_pool: Starter | None) -> Starter:
    if not settings.work_pool:
        return in_container if settings.image else _as_process
    if on_pool is None:
        raise FlywheelError("only a flow can launch a job on launcher.work_pool")
    return on_pool


def _copy_to_flow_log(output: BinaryIO) -> None:
    """Copy what the job has written since the last call into the flow's log."""
    while data := output.read(_FOLLOWED_BYTES):
        log.info("%s", printable(without_credentials(data.decode(errors="replace").strip())))


def job_command(module: str, folder: Path, settings: LauncherSettings, lease: Path) -> list[str]:
    """Return the job's command line, inside the scheduler's command if `launcher.command` gives one.

    A local job ends with its standard input. One that a scheduler runs has none, and watches the lease.
    """
    launch = Launch(module, folder, settings, lease)
    python = settings.python or sys.executable
    if not settings.command:
        return [python, *launch.arguments(attached=True)]
    argv = [python, *launch.arguments()]
    values = {"line": shlex.join(argv), "folder": str(folder), "log": str(launch.log)}
    command = []
    for word in shlex.split(settings.command):
        command += argv if word == "{words}" else [word.format_map(values)]
    return command


@contextmanager
def _as_process(launch: Launch) -> Iterator[Ended]:
    """Start a job, or its scheduler's command, as a child process, and yield its `Ended`."""
    argv = job_command(launch.module, launch.folder, launch.settings, launch.lease)
    variables = os.environ | launch.variables()
    with launch.log.open("ab") as output:
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=output, stderr=output, cwd=launch.folder, env=variables
            )
        except OSError as error:
            raise FlywheelError(f"cannot start the job with {argv[0]!r}: {error.strerror}; see [launcher]") from None
    try:
        yield lambda: None if process.poll() is None else f"with status {process.returncode}"
    finally:  # The ranks are given time to notice, since killing `torchrun` would not end them.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=GRACE_SECONDS)
        process.kill()
        process.wait()
