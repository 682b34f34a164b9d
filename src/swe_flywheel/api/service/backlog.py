"""The bounded queue between the event loop and the threads that wait on sandboxes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from swe_flywheel.api.service.refusals import Refusal, overloaded

T = TypeVar("T")
_GRADING_THREADS_PER_WORKER = 4
_COMMAND_THREADS_PER_WORKER = 2


class Backlog:
    """Runs blocking work on threads, and refuses it when `limit` patches and commands are waiting or running.

    Use it only on the event loop. Work that was accepted is finished and kept, even if its client has gone.
    """

    def __init__(self, limit: int, workers: int, commands_run_here: bool = True) -> None:
        self.limit = limit
        self.size = 0
        # Two pools, so that agents' long commands cannot hold up rewards.
        self._grading_threads = ThreadPoolExecutor(_GRADING_THREADS_PER_WORKER * workers, "flywheel-request")
        commands_at_once = _COMMAND_THREADS_PER_WORKER * workers if commands_run_here else limit
        self._command_threads = ThreadPoolExecutor(commands_at_once, "flywheel-command")
        self._opening_threads = self._grading_threads if commands_run_here else self._command_threads

    async def run_grading(self, work: Callable[[], T], patches: int = 1) -> T:
        """Run work on a grading thread. It takes one place in the queue for each patch, and at least one."""
        if patches > self.limit:
            cause = f"a batch of {patches} can never fit the queue of {self.limit}"
            raise Refusal(413, f"{cause}; send smaller ones, or raise --queue")
        return await self._enqueue(self._grading_threads, work, max(patches, 1))

    async def run_command(self, work: Callable[[], T]) -> T:
        """Run an agent's shell command on a command thread."""
        return await self._enqueue(self._command_threads, work, 1)

    async def run_opening(self, work: Callable[[], T]) -> T:
        """Open a workspace. On a cluster that may be a long wait, which must not hold up rewards."""
        return await self._enqueue(self._opening_threads, work, 1)

    def finish(self) -> None:
        """Wait for all accepted work, and end the threads."""
        self._grading_threads.shutdown()
        self._command_threads.shutdown()

    async def _enqueue(self, threads: ThreadPoolExecutor, work: Callable[[], T], size: int) -> T:
        if self.size + size > self.limit:
            raise overloaded(f"the queue holds {self.size} of {self.limit}, and has no room for {size} more")
        self.size += size
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, work)
        finally:
            self.size -= size
