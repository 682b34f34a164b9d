"""Reading from a child process, and telling one that waits for ever from one that the machine is slow to run."""

from __future__ import annotations

import os
import select
from contextlib import suppress

_POLL_SECONDS = 0.25
_GATHERING_MS = 10


def read_unless_stuck(reader: int, seconds: float) -> tuple[bytes, bool]:
    """Read a pipe until it closes, or until all other processes have slept for `seconds` with nothing written.

    Return the data, and whether the writer was stuck. Load cannot cause that: it leaves a process runnable, not asleep.
    """
    readable = select.poll()
    readable.register(reader)
    closed = select.poll()
    closed.register(reader, select.POLLHUP)
    data = bytearray()
    asleep = 0.0
    while asleep < seconds:
        if not readable.poll(1000 * _POLL_SECONDS):
            if _all_others_sleep():
                asleep += _POLL_SECONDS
            continue
        chunk = os.read(reader, 1 << 16)
        if not chunk:
            return bytes(data), False
        data += chunk
        asleep = 0
        if len(chunk) < 1 << 14:  # Waking for each line would cost the writer more than its call did.
            closed.poll(_GATHERING_MS)
    return bytes(data), True


def _all_others_sleep() -> bool:
    """Say whether no thread of the sandbox's other processes is running or waiting for a disk."""
    for process in {*filter(str.isdigit, os.listdir("/proc"))} - {os.readlink("/proc/self")}:
        with suppress(OSError, IndexError):  # It has ended.
            for thread in os.listdir(f"/proc/{process}/task"):
                with open(f"/proc/{process}/task/{thread}/stat", "rb") as file:
                    state = file.read().rpartition(b")")[2].split()[0]
                if state in b"RD":
                    return False
    return True
