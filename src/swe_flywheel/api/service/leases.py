"""Keeps the service's open workspaces, limited in number and in idle time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from swe_flywheel.api.rewards.workspace import Workspace
from swe_flywheel.api.service.refusals import Refusal, overloaded

_RETRY_SECONDS = 5
_SWEEP_SECONDS = 1


@dataclass
class _Lease:
    workspace: Workspace
    last_used: float
    busy: bool = False


class Leases:
    """The open workspaces, by id. Use it only on the event loop, until that has stopped."""

    def __init__(self, limit: int, idle_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._clock = clock
        self._leases: dict[str, _Lease] = {}
        self._opening = 0
        self._next_sweep: asyncio.TimerHandle | None = None
        self._closing_threads = ThreadPoolExecutor(thread_name_prefix="flywheel-closing")

    def count(self) -> int:
        """Return how many workspaces are open or being opened."""
        self._drop_idle()
        return len(self._leases) + self._opening

    async def open(self, create: Callable[[], Awaitable[Workspace]]) -> Workspace:
        """Create and keep a workspace. At the limit, drop the oldest submitted one, or refuse if there is none."""
        if self.count() >= self._limit:
            submitted = [key for key, lease in self._leases.items() if lease.workspace.result and not lease.busy]
            if not submitted:
                raise overloaded(f"all {self._limit} workspaces are open", _RETRY_SECONDS)
            self._drop(submitted[0])
        self._opening += 1
        try:
            workspace = await create()
        finally:
            self._opening -= 1
        self._leases[workspace.id] = _Lease(workspace, self._clock())
        if not self._next_sweep:
            self._sweep()
        return workspace

    @contextmanager
    def using(self, workspace_id: str) -> Iterator[Workspace]:
        """Lend a workspace to one request. A second is refused, so that it never holds a thread just to wait."""
        self._drop_idle()
        lease = self._leases.get(workspace_id)
        if lease is None:
            raise Refusal(404, f"no such workspace; it was closed, or idle for {self._idle_seconds:g} seconds")
        if lease.busy:
            raise Refusal(409, "the workspace is busy with another request; wait for its answer")
        lease.busy = True
        try:
            yield lease.workspace
        finally:
            lease.busy = False
            lease.last_used = self._clock()

    def close(self, workspace_id: str) -> Future[None]:
        """Begin to close a workspace, unless a request is using it."""
        with self.using(workspace_id):
            return self._drop(workspace_id)

    def close_all(self) -> None:
        """Close every workspace, and wait for that."""
        for key in list(self._leases):
            self._drop(key)
        self._closing_threads.shutdown()

    def _sweep(self) -> None:
        """Close the idle workspaces, now and for as long as any are open, since their processes go on running."""
        self._drop_idle()
        self._next_sweep = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep) if self._leases else None

    def _drop_idle(self) -> None:
        cutoff = self._clock() - self._idle_seconds
        for key, lease in list(self._leases.items()):
            if not lease.busy and lease.last_used <= cutoff:
                self._drop(key)

    def _drop(self, workspace_id: str) -> Future[None]:
        return self._closing_threads.submit(self._leases.pop(workspace_id).workspace.close)
