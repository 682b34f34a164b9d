"""The service's open workspaces, bounded in number and in idle time."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from swe_flywheel.api.service.refusals import Refusal, overloaded
from swe_flywheel.api.workspace import Workspace

_RETRY_SECONDS = 5


@dataclass
class _Lease:
    workspace: Workspace
    used: float
    busy: bool = False


class Leases:
    """Used only on the event loop. A workspace is only memory, so to forget it is to close it."""

    def __init__(self, limit: int, idle_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit, self._idle_seconds, self._clock = limit, idle_seconds, clock
        self._leases: dict[str, _Lease] = {}
        self._opening = 0

    def count(self) -> int:
        self._expire()
        return len(self._leases) + self._opening

    async def open(self, make: Callable[[], Awaitable[Workspace]]) -> Workspace:
        if self.count() >= self._limit:
            submitted = [name for name, one in self._leases.items() if one.workspace.result and not one.busy]
            if not submitted:
                raise overloaded(f"all {self._limit} workspaces are open", _RETRY_SECONDS)
            del self._leases[submitted[0]]
        self._opening += 1
        try:
            workspace = await make()
        finally:
            self._opening -= 1
        self._leases[workspace.id] = _Lease(workspace, self._clock())
        return workspace

    @contextmanager
    def using(self, name: str) -> Iterator[Workspace]:
        """One request at a time, so that a second never holds a thread just to wait."""
        self._expire()
        if not (lease := self._leases.get(name)):
            raise Refusal(404, f"no such workspace; it was closed, or idle for {self._idle_seconds:g} seconds")
        if lease.busy:
            raise Refusal(409, "the workspace is busy with another request; wait for its answer")
        lease.busy = True
        try:
            yield lease.workspace
        finally:
            lease.busy, lease.used = False, self._clock()

    def close(self, name: str) -> None:
        with self.using(name):
            del self._leases[name]

    def _expire(self) -> None:
        oldest = self._clock() - self._idle_seconds
        self._leases = {name: one for name, one in self._leases.items() if one.busy or one.used > oldest}
