"""Warm parents for Docker, where a container cannot make namespaces: each is started ahead, and serves once."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import Command, Result
from swe_flywheel.infra.sandbox.wire import decode_reply, encode_request

_starting = ThreadPoolExecutor(thread_name_prefix="containers")


class Waiting(Protocol):
    def converse(self, request: bytes, wall_seconds: float) -> tuple[bytes, bytes]: ...

    def close(self) -> None: ...


class PrestartingWorker:
    """It keeps as many containers waiting as have been used at once."""

    def __init__(self, start: Callable[[], Waiting]) -> None:
        self._start, self._lock, self._closed = start, threading.Lock(), False
        self._spares = deque([_starting.submit(start)])
        self._spares[0].result()

    def run(self, command: Command) -> Result:
        with self._lock:
            spare = self._spares.popleft() if self._spares else None
        container = spare.result() if spare else self._start()
        with self._lock, suppress(RuntimeError):  # The interpreter is shutting down.
            self._spares += [] if self._closed else [_starting.submit(self._start)]
        try:
            request = encode_request(command, None, argv=[], limit_forks=False)
            return decode_reply(*container.converse(request, command.limits.wall_seconds), "docker")
        finally:
            container.close()

    def close(self) -> None:
        with self._lock:
            spares, self._spares, self._closed = self._spares, deque(), True
        for spare in spares:
            spare.add_done_callback(_discard)


def _discard(spare: Future[Waiting]) -> None:
    with suppress(SandboxError):
        spare.result().close()
