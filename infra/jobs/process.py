"""One start of a job, wherever it runs."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.settings.schema import LauncherSettings

GRACE_SECONDS = 10
_TORCHRUN = "swe_flywheel.trainer.job.torchrun"
Ended = Callable[[], str | None]
"""How the job ended, if it has."""


class Launch(NamedTuple):
    module: str
    folder: Path
    settings: LauncherSettings
    lease: Path
    inputs: Sequence[Path] = ()
    """The folders that it reads."""

    @property
    def log(self) -> Path:
        return self.folder / "job.log"

    def arguments(self, attached: bool = False) -> list[str]:
        """For Python."""
        ranks = ["-m", _TORCHRUN, f"--nproc-per-node={self.settings.ranks}"] if self.settings.ranks > 1 else []
        return [*ranks, "-m", self.module, str(self.folder), "--attached" if attached else f"--lease={self.lease}"]

    def variables(self) -> dict[str, str]:
        """Only a local process is told its GPUs. Elsewhere it gets those that it may use, under other numbers."""
        elsewhere = self.settings.image or self.settings.work_pool
        return NO_TELEMETRY | ({} if elsewhere else visible_gpus(self.settings.gpus))


Starter = Callable[[Launch], AbstractContextManager[Ended]]


def visible_gpus(numbers: Sequence[int]) -> dict[str, str]:
    """They count among those that this process was given."""
    given = os.environ["CUDA_VISIBLE_DEVICES"].split(",") if os.environ.get("CUDA_VISIBLE_DEVICES") else []
    if given and max(numbers, default=0) >= len(given):
        raise InputError(f"the settings name GPU {max(numbers)}, and CUDA_VISIBLE_DEVICES has only {len(given)}")
    return {"CUDA_VISIBLE_DEVICES": ",".join(given[one] if given else str(one) for one in numbers)} if numbers else {}


def seldom(ask: Ended, seconds: float = 1.0) -> Ended:
    """For a question that a server has to answer."""
    asked, answer = 0.0, None

    def ended() -> str | None:
        nonlocal asked, answer
        if answer is None and time.monotonic() - asked > seconds:
            answer, asked = ask(), time.monotonic()
        return answer

    return ended


def await_end(ended: Ended, seconds: float = GRACE_SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    while not ended() and time.monotonic() < deadline:
        time.sleep(0.1)
    return bool(ended())
