"""Launching a job, which ends when its launcher does, and starting it again when it dies."""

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
from swe_flywheel.infra.processes import last_words
from swe_flywheel.infra.progress import log, say
from swe_flywheel.infra.settings.schema import LauncherSettings
from swe_flywheel.infra.text import printable, without_credentials

WaitUntil = Callable[[Callable[[], bool]], None]
_ONCE = LauncherSettings(retries=0)
_FOLLOWED_BYTES = 1 << 16


@contextmanager
def launched(
    module: str,
    folder: Path,
    settings: LauncherSettings = _ONCE,
    inputs: Sequence[Path] = (),
    on_pool: Starter | None = None,
) -> Iterator[WaitUntil]:
    """Run `module` on `folder`. Yields a function that waits for a condition, and raises if the job keeps dying."""
    start = on_pool if settings.work_pool else in_container if settings.image else _as_process
    if start is None:
        raise FlywheelError("only a flow can launch a job on launcher.work_pool")

    def attempt() -> Ended:
        with ExitStack() as leased:
            lease = leased.enter_context(held_lease(folder / "leases"))
            ended = running.enter_context(start(Launch(module, folder, settings, lease, inputs)))
            running.push(leased.pop_all())  # The lease ends first, which tells the job to.
        return ended

    with FileLock(folder / "job.lock"), (folder / "job.log").open("a+b") as output, ExitStack() as running:
        ended = attempt()

        def wait_until(condition: Callable[[], bool]) -> None:
            nonlocal ended
            deaths = 0
            while not condition():
                if (how := ended()) and not condition():
                    cause = f"the job ended {how}: {last_words(folder / 'job.log')}"
                    if (deaths := deaths + 1) > settings.retries:
                        raise FlywheelError(cause)
                    say(f"Resuming, since {cause}")
                    running.close()
                    ended = attempt()
                _follow(output)
                time.sleep(0.05)

        try:
            yield wait_until
        finally:
            running.close()
            _follow(output)


def _follow(output: BinaryIO) -> None:
    """Into the flow's log."""
    while data := output.read(_FOLLOWED_BYTES):
        log.info("%s", printable(without_credentials(data.decode(errors="replace").strip())))


def job_command(module: str, folder: Path, settings: LauncherSettings, lease: Path) -> list[str]:
    """A local job ends with its standard input. One that a scheduler runs has none, and watches a lease."""
    launch, python = Launch(module, folder, settings, lease), settings.python or sys.executable
    if not settings.command:
        return [python, *launch.arguments(attached=True)]
    argv = [python, *launch.arguments()]
    values = {"line": shlex.join(argv), "folder": str(folder), "log": str(launch.log)}
    words = shlex.split(settings.command)
    return [part for word in words for part in (argv if word == "{words}" else [word.format_map(values)])]


@contextmanager
def _as_process(launch: Launch) -> Iterator[Ended]:
    argv, variables = job_command(*launch[:4]), os.environ | launch.variables()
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
