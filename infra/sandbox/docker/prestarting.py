"""Containers that are started before they are needed, and serve once. Starting one takes longer than most runs."""

import math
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
    """Keeps as many containers of one kind waiting as have been asked for at once, from `fewest` to `most`."""

    def __init__(self, start: Callable[[], Container], fewest: int, most: float = math.inf) -> None:
        self._start = start
        self._most = most
        self._lock = threading.Lock()
        self._closed = False
        self.waiting = deque(_starter_pool.submit(start) for _ in range(fewest))

    def take(self) -> Container:
        """Return a container, and start another in its place. A spare's failure may be old, so it is not reported."""
        with self._lock:
            spare = self.waiting.popleft() if self.waiting else None
        container = spare.result() if spare and not spare.exception() else self._start()
        with self._lock, suppress(RuntimeError):  # The interpreter is shutting down.
            if not self._closed and len(self.waiting) < self._most:
                self.waiting.append(_starter_pool.submit(self._start))
        return container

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


_session_spares: LRUCache[Hashable, _Spares] = LRUCache(_SESSION_KINDS)
_seen_kinds: LRUCache[Hashable, None] = LRUCache(64)
_session_spares_lock = threading.Lock()


def session_container(kind: Hashable, start: Callable[[], Container]) -> Container:
    """Return a container for a session. Spares are kept of the last few kinds that were asked for more than once.

    A harness has a mount of its own, so its kind never is.
    """
    with _session_spares_lock:
        if kind in _seen_kinds and kind not in _session_spares:
            if len(_session_spares) == _SESSION_KINDS:
                _starter_pool.submit(_session_spares.popitem()[1].close)
            _session_spares[kind] = _Spares(start, _SPARES_OF_A_SESSION, _SPARES_OF_A_SESSION)
        _seen_kinds[kind] = None
        spares = _session_spares.get(kind)
    return spares.take() if spares else start()
