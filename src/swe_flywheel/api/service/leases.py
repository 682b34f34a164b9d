"""Keeps the service's open workspaces, limited in number and in idle time."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from swe_flywheel.api.rewards.workspace import Workspace
from swe_flywheel.api.service.refusals import Refusal, overloaded

_RETRY_SECONDS = 5


@dataclass
class _Lease:
    workspace: Workspace
    last_used: float
    busy: bool = False


class Leases:
    """The open workspaces, by id. Use it only on the event loop.

    A workspace holds nothing but memory, so dropping it from here closes it.
    """

    def __init__(self, limit: int, idle_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._clock = clock
        self._leases: dict[str, _Lease] = {}
        self._opening = 0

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
            del self._leases[submitted[0]]
        self._opening += 1
        try:
            workspace = await create()
        finally:
            self._opening -= 1
        self._leases[workspace.id] = _Lease(workspace, self._clock())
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

    def close(self, workspace_id: str) -> None:
        """Drop a workspace, unless a request is using it."""
        with self.using(workspace_id):
            del self._leases[workspace_id]

    def _drop_idle(self) -> None:
        cutoff = self._clock() - self._idle_seconds
        self._leases = {key: lease for key, lease in self._leases.items() if lease.busy or lease.last_used > cutoff}
