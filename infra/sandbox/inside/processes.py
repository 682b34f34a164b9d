"""Pausing a session's processes, and ending some of them while the others go on."""

from __future__ import annotations

import os
import signal
import time
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

_EXIT_SECONDS = 5


def living() -> set[int]:
    """Return the id of every process but this one."""
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1}


@contextmanager
def paused() -> Iterator[None]:
    """Stop every process during the block, so that none forks, writes or grows while nothing watches the limits."""
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in sorted(living(), reverse=True):  # Children first, or a shell would report its jobs as stopped.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def kill_others(spared: Collection[int], shell: int) -> None:
    """Kill every process but the shell, those in `spared` and their descendants. Return once they have ended.

    Call it while they are `paused`.
    """
    parents = {pid: _state_and_parent(pid)[1] for pid in living()}

    def is_spared(pid: int) -> bool:
        while pid in parents and pid not in spared:
            pid = parents[pid]
        return pid in spared

    killed = {pid for pid in parents if pid != shell and not is_spared(pid)}
    for pid in killed:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(_state_and_parent(pid)[0] != b"Z" for pid in killed) and time.monotonic() < deadline:
        time.sleep(0.002)


def _state_and_parent(pid: int) -> tuple[bytes, int]:
    """Read a process's state letter and its parent's id. One that has gone counts as a zombie."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, parent, *_ = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return b"Z", 1
    return state, int(parent)
