"""The warm workers of this process. Its threads share them, so work always meets the one that has its environment."""

import atexit
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Protocol

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import Command, Result

MOST_WORKERS = 8 + 3 * (os.cpu_count() or 1)
"""An environment takes two to four: for tests and for calls, with and without its dependencies."""
_TRIES = 2


class Worker(Protocol):
    def run(self, command: Command) -> Result:
        """Raises `SandboxError` only if the command has not started."""

    def close(self) -> None:
        """Commands that are running go on to their end."""


@dataclass
class _WorkerSlot:
    worker: Worker | None = None
    failures: int = 0
    """In a row."""
    closed: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def open(self, start: Callable[[], Worker]) -> Worker | None:
        with self.lock:
            if self.worker is None and self.failures < _TRIES and not self.closed:
                try:
                    self.worker = start()
                except SandboxError:
                    self.failures += 1
            return self.worker

    def drop(self, worker: Worker | None) -> None:
        with self.lock:
            if worker and worker is self.worker:
                self.worker, self.failures = None, self.failures + 1
                worker.close()

    def close(self) -> None:
        with self.lock:
            self.closed = True
        self.drop(self.worker)


_places = OrderedDict[Hashable, _WorkerSlot]()
_lock = threading.Lock()


def run_warm(runtime: Hashable, command: Command, start: Callable[[Command], Worker]) -> Result | None:
    """None if the command has to start cold."""
    if command.parent is None or command.hosts:
        return None
    setting = tuple(command.variables.items()), tuple(command.read_only.items()), tuple(command.scratch)
    caps = replace(command.limits, cpu_seconds=0, wall_seconds=0)
    place = _place((runtime, command.parent.key, setting, caps))
    if worker := place.open(lambda: start(command)):
        try:
            result, place.failures = worker.run(command), 0
            return replace(result, warm=True)
        except SandboxError:
            place.drop(worker)
    return None


def _place(key: Hashable) -> _WorkerSlot:
    with _lock:
        place = _places.setdefault(key, _WorkerSlot())
        _places.move_to_end(key)
        oldest = _places.popitem(last=False)[1] if len(_places) > MOST_WORKERS else None
    if oldest:
        oldest.close()
    return place


@atexit.register
def close_workers() -> None:
    with _lock:
        places = list(_places.values())
        _places.clear()
    for place in places:
        place.close()
