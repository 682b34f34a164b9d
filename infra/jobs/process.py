"""What every way of starting a job shares: its description, and watching for its end."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.settings.training import LauncherSettings

GRACE_SECONDS = 10
_TORCHRUN = "swe_flywheel.trainer.job.torchrun"
Ended = Callable[[], str | None]
"""Returns None while the job runs, and then how it ended, in words such as "with status 1"."""


class Launch(NamedTuple):
    """One start of a job: the module to run, its folder, and the lease that keeps it alive."""

    module: str
    folder: Path
    settings: LauncherSettings
    lease: Path
    inputs: Sequence[Path] = ()
    """The folders that the job reads."""

    @property
    def log(self) -> Path:
        """The file that gets the job's output."""
        return self.folder / "job.log"

    def arguments(self, attached: bool = False) -> list[str]:
        """Return Python's arguments. An `attached` job ends with its standard input, and others with the lease."""
        nodes, each = self.settings.nodes, self.settings.ranks
        meeting = [f"--nnodes={nodes}", f"--meet-in={self.lease}.ranks"] if nodes > 1 else []
        ranks = ["-m", _TORCHRUN, *meeting, f"--nproc-per-node={each}"] if nodes * each > 1 else []
        return [*ranks, "-m", self.module, str(self.folder), "--attached" if attached else f"--lease={self.lease}"]

    def variables(self) -> dict[str, str]:
        """Return the job's environment variables.

        Only a local process is told its GPUs. Elsewhere it gets those that it may use, under other numbers.
        """
        elsewhere = self.settings.image or self.settings.work_pool
        return NO_TELEMETRY | ({} if elsewhere else visible_gpus(self.settings.gpus))


Starter = Callable[[Launch], AbstractContextManager[Ended]]
"""Starts a job, and cleans up after it when the context ends."""


def visible_gpus(numbers: Sequence[int]) -> dict[str, str]:
    """Return the variable that shows a child these GPUs, which are numbered among those that this process sees."""
    if not numbers:
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not visible:
        return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, numbers))}
    devices = visible.split(",")
    if max(numbers) >= len(devices):
        raise InputError(f"the settings name GPU {max(numbers)}, and CUDA_VISIBLE_DEVICES has only {len(devices)}")
    return {"CUDA_VISIBLE_DEVICES": ",".join(devices[number] for number in numbers)}


def throttled(ask: Ended, seconds: float = 1.0) -> Ended:
    """Wrap `ask` so that it is called at most once in `seconds`, since a server has to answer it."""
    last_asked = 0.0
    answer = None

    def ended() -> str | None:
        nonlocal last_asked, answer
        if answer is None and time.monotonic() - last_asked > seconds:
            answer = ask()
            last_asked = time.monotonic()
        return answer

    return ended


def await_end(ended: Ended, seconds: float = GRACE_SECONDS) -> bool:
    """Wait up to `seconds` for a job to end, and return whether it has."""
    deadline = time.monotonic() + seconds
    while not ended() and time.monotonic() < deadline:
        time.sleep(0.1)
    return bool(ended())
