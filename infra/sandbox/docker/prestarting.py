"""Containers that are started before they are needed, and serve once. Starting one takes longer than most runs."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

from cachetools import LRUCache

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.docker.engine import Container
from swe_flywheel.infra.sandbox.protocol import Command, Result
from swe_flywheel.infra.sandbox.wire import decode_reply, encode_request

_SESSION_KINDS = 4
_SPARES_OF_A_SESSION = 2
_starter_pool = ThreadPoolExecutor(thread_name_prefix="containers")


class _Spares:
    """Keeps at least `count` containers of one kind waiting, and as many as have been asked for at once."""

    def __init__(self, start: Callable[[], Container], count: int) -> None:
        self._start = start
        self._lock = threading.Lock()
        self._closed = False
        self.waiting = deque(_starter_pool.submit(start) for _ in range(count))

    def take(self) -> Container:
        """Return a container, and start another in its place."""
        with self._lock:
            spare = self.waiting.popleft() if self.waiting else None
        try:
            return spare.result() if spare else self._start()
        finally:
            with self._lock, suppress(RuntimeError):  # The interpreter is shutting down.
                if not self._closed:
                    self.waiting.append(_starter_pool.submit(self._start))

    def close(self) -> None:
        """Remove the waiting containers, each as soon as it has started."""
        with self._lock:
            self._closed = True
            spares = list(self.waiting)
            self.waiting.clear()
        for spare in spares:
            spare.add_done_callback(_discard)


def _discard(spare: Future[Container]) -> None:
    with suppress(SandboxError):
        spare.result().close()


class PrestartingWorker:
    """Runs commands in containers that have their parent loaded. A container cannot make namespaces to fork into."""

    def __init__(self, start: Callable[[], Container]) -> None:
        self._spares = _Spares(start, 1)
        self._spares.waiting[0].result()  # Raises if this parent cannot start.

    def run(self, command: Command) -> Result:
        """Run a command in a waiting container."""
        with closing(self._spares.take()) as container:
            request = encode_request(replace(command, argv=()), {"limit_forks": False})
            return decode_reply(*container.exchange(request, command.limits.wall_seconds), "docker")

    def close(self) -> None:
        """Remove the waiting containers."""
        self._spares.close()


_session_spares: LRUCache[Hashable, _Spares | None] = LRUCache(_SESSION_KINDS)
"""None for a kind that has been asked for only once, which may be all: a harness has a mount of its own."""
_session_spares_lock = threading.Lock()


def session_container(kind: Hashable, start: Callable[[], Container]) -> Container:
    """Return a container for a session. Spares are kept of the last few kinds that were asked for again."""
    spares = None
    with _session_spares_lock:
        if kind in _session_spares:
            spares = _session_spares[kind] or _Spares(start, _SPARES_OF_A_SESSION)
        elif len(_session_spares) == _SESSION_KINDS and (evicted := _session_spares.popitem()[1]):
            _starter_pool.submit(evicted.close)
        _session_spares[kind] = spares
    return spares.take() if spares else start()
