"""Tells a child that waits for ever from one that the machine is slow to run."""

from __future__ import annotations

import os
import select
from contextlib import suppress

_STEP, _GATHERING_MS = 0.25, 10


def read_unless_stuck(reader: int, seconds: float) -> tuple[bytes, bool]:
    """All that is written, and whether the sandbox then slept this long. Load leaves a process runnable, not asleep."""
    data, asleep, poll = bytearray(), 0.0, select.poll()
    poll.register(reader)
    closing = select.poll()
    closing.register(reader, select.POLLHUP)
    while asleep < seconds:
        if not poll.poll(1000 * _STEP):
            asleep += _STEP * _others_sleep()
        elif chunk := os.read(reader, 1 << 16):
            data += chunk
            asleep = 0
            if len(chunk) < 1 << 14:  # Waking for each line would cost the writer more than its call did.
                closing.poll(_GATHERING_MS)
        else:
            return bytes(data), False
    return bytes(data), True


def _others_sleep() -> bool:
    for process in {*filter(str.isdigit, os.listdir("/proc"))} - {os.readlink("/proc/self")}:
        with suppress(OSError, IndexError):  # It has ended.
            for thread in os.listdir(f"/proc/{process}/task"):
                with open(f"/proc/{process}/task/{thread}/stat", "rb") as file:
                    if file.read().rpartition(b")")[2].split()[0] in b"RD":
                        return False
    return True
