"""Launching a job as a process of its own, which ends when its launcher does."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.text import one_line

WaitUntil = Callable[[Callable[[], bool]], None]


@contextmanager
def launched(module: str, folder: Path) -> Iterator[WaitUntil]:
    """Run `module` on `folder`. Yields a function that waits for a condition, and raises if the job dies first."""
    log = folder / "job.log"
    command = [sys.executable, "-m", module, str(folder), "--attached"]
    with (
        FileLock(folder / "job.lock"),
        log.open("ab") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=os.environ | NO_TELEMETRY,
        ) as process,
    ):

        def wait_until(condition: Callable[[], bool]) -> None:
            while not condition():
                if process.poll() is not None and not condition():
                    last = ["it left no message", *log.read_text(errors="replace").strip().splitlines()][-1]
                    raise FlywheelError(f"the job ended with status {process.returncode}: {one_line(last)} (see {log})")
                time.sleep(0.05)

        try:
            yield wait_until
        finally:
            process.kill()
