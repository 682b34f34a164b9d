"""The cache of warm workers, each of which runs commands from one preloaded parent process.

All threads of this process share it, so a command always finds the worker that has its environment loaded.
"""

import atexit
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Protocol

from cachetools import LRUCache

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import Command, Result

_MAX_WORKERS = 8 + 3 * (os.cpu_count() or 1)
"""An environment takes two to four: for tests and for calls, with and without its dependencies."""
_MAX_FAILURES = 2


class WarmWorker(Protocol):
    """A back end's way to run commands from a warm parent."""

    def run(self, command: Command) -> Result:
        """Run a command. Raise `SandboxError` only if it has not started, so that it can be run cold instead."""

    def close(self) -> None:
        """Release the parent. Commands that are running go on to their end."""


class _WorkerSlot:
    """Holds one parent's worker, which is started on first use and given up after two failures in a row."""

    def __init__(self) -> None:
        self.failures = 0
        self._worker: WarmWorker | None = None
        self._closed = False
        self._lock = threading.Lock()

    def get_or_start(self, start: Callable[[], WarmWorker]) -> WarmWorker | None:
        """Return the worker, starting it if need be, or None if there will be none."""
        with self._lock:
            if self._worker is None and self.failures < _MAX_FAILURES and not self._closed:
                try:
                    self._worker = start()
                except SandboxError:
                    self.failures += 1
            return self._worker

    def discard(self, worker: WarmWorker | None) -> None:
        """Close a worker and count a failure, unless another thread has already replaced it."""
        with self._lock:
            if worker and worker is self._worker:
                self._worker = None
                self.failures += 1
                worker.close()

    def close(self) -> None:
        """Close the worker, and start no other, even for a thread that still holds this slot."""
        with self._lock:
            self._closed = True
        self.discard(self._worker)


_slots: LRUCache[Hashable, _WorkerSlot] = LRUCache(_MAX_WORKERS)
_slots_lock = threading.Lock()


def run_warm(runtime: Hashable, command: Command, start: Callable[[Command], WarmWorker]) -> Result | None:
    """Run a command from its warm parent, which `start` launches if need be. Return None if it has to start cold."""
    if command.parent is None or command.hosts:
        return None
    surroundings = tuple(command.variables.items()), tuple(command.read_only.items()), tuple(command.scratch)
    limits_but_time = replace(command.limits, cpu_seconds=0, wall_seconds=0)
    slot = _slot_for((runtime, command.parent.key, surroundings, limits_but_time))
    worker = slot.get_or_start(lambda: start(command))
    if worker is None:
        return None
    try:
        result = worker.run(command)
    except SandboxError:
        slot.discard(worker)
        return None
    slot.failures = 0
    return replace(result, warm=True)


def _slot_for(key: Hashable) -> _WorkerSlot:
    """Return the slot for a key. If the cache is full, close the least recently used slot to make room."""
    evicted = None
    with _slots_lock:
        # The cache would drop a slot without closing it, so room is made first.
        if key not in _slots and len(_slots) >= _slots.maxsize:
            _, evicted = _slots.popitem()
        slot = _slots.setdefault(key, _WorkerSlot())
    if evicted:
        evicted.close()  # Outside the lock, since it waits for a worker that is still starting.
    return slot


@atexit.register
def close_workers() -> None:
    """Close every warm worker of this process."""
    with _slots_lock:
        slots = list(_slots.values())
        _slots.clear()
    for slot in slots:
        slot.close()
