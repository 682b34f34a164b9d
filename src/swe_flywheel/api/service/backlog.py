"""The bounded queue between the event loop and the threads that wait on sandboxes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from swe_flywheel.api.service.refusals import Refusal, overloaded

T = TypeVar("T")
_GRADING_PER_WORKER, _COMMANDS_PER_WORKER = 4, 2


class Backlog:
    """Used only on the event loop. Work that was taken is finished and kept, even if its client has gone."""

    def __init__(self, limit: int, workers: int) -> None:
        self.limit, self.size = limit, 0
        # Apart, so that agents' long commands cannot hold up rewards.
        self._grading = ThreadPoolExecutor(_GRADING_PER_WORKER * workers, "flywheel-request")
        self._commands = ThreadPoolExecutor(_COMMANDS_PER_WORKER * workers, "flywheel-command")

    async def do(self, work: Callable[[], T], patches: int = 1) -> T:
        if patches > self.limit:
            cause = f"a batch of {patches} can never fit the queue of {self.limit}"
            raise Refusal(413, f"{cause}; send smaller ones, or raise --queue")
        return await self._queue(self._grading, work, max(patches, 1))

    async def command(self, work: Callable[[], T]) -> T:
        return await self._queue(self._commands, work, 1)

    def finish(self) -> None:
        self._grading.shutdown()
        self._commands.shutdown()

    async def _queue(self, threads: ThreadPoolExecutor, work: Callable[[], T], size: int) -> T:
        if self.size + size > self.limit:
            raise overloaded(f"the queue holds {self.size} of {self.limit}, and has no room for {size} more")
        self.size += size
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, work)
        finally:
            self.size -= size
