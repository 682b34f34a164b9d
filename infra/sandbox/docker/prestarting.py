"""Warm parents for Docker. A container cannot make namespaces, so each parent is started ahead and serves once."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.docker.engine import Container
from swe_flywheel.infra.sandbox.protocol import Command, Result
from swe_flywheel.infra.sandbox.wire import decode_reply, encode_request

_starter_pool = ThreadPoolExecutor(thread_name_prefix="containers")


class PrestartingWorker:
    """Keeps as many containers waiting, with their parent loaded, as have been used at once."""

    def __init__(self, start: Callable[[], Container]) -> None:
        self._start = start
        self._lock = threading.Lock()
        self._closed = False
        self._spares = deque([_starter_pool.submit(start)])
        self._spares[0].result()  # Raises if this parent cannot start.

    def run(self, command: Command) -> Result:
        """Run a command in a waiting container, and start another in its place."""
        with self._lock:
            spare = self._spares.popleft() if self._spares else None
        container = spare.result() if spare else self._start()
        with self._lock, suppress(RuntimeError):  # The interpreter is shutting down.
            if not self._closed:
                self._spares.append(_starter_pool.submit(self._start))
        with closing(container):
            request = encode_request(replace(command, argv=()), {"limit_forks": False})
            return decode_reply(*container.exchange(request, command.limits.wall_seconds), "docker")

    def close(self) -> None:
        """Remove the waiting containers, each as soon as it has started."""
        with self._lock:
            self._closed = True
            spares = list(self._spares)
            self._spares.clear()
        for spare in spares:
            spare.add_done_callback(_discard)


def _discard(spare: Future[Container]) -> None:
    with suppress(SandboxError):
        spare.result().close()
