"""Running single jobs on the workers from many threads, for work whose next step depends on the last one's result."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextvars import copy_context
from dataclasses import dataclass
from typing import Generic, TypeVar

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, Result, Shard

T = TypeVar("T")


@dataclass(frozen=True)
class Job(Generic[Shard, Result]):
    """A function with its shard, under the label that the terminal and Prefect show."""

    progress_label: str
    work: Callable[[Home, Shard], Result]
    shard: Shard


def _job(home: Home, job: Job[Shard, Result]) -> Result:
    return job.work(home, job.shard)


def run_job(home: Home, fanout: Fanout, label: str, work: Callable[[Home, Shard], Result], shard: Shard) -> Result:
    """Run `work` on one shard on a worker, and wait for its result."""
    return next(fanout(home, _job, [Job(label, work, shard)]))


class SharedFanout:
    """A `Fanout` for many threads. It runs each caller's shards one by one, and only `workers` of all at a time."""

    def __init__(self, fanout: Fanout, workers: int) -> None:
        self._fanout = fanout
        self._free = threading.Semaphore(workers)
        self._is_closed = False

    def __call__(self, home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
        """Wait for a free worker for each shard, and yield its result."""
        for shard in shards:
            with self._free:
                self.require_open()
                result = next(self._fanout(home, work, [shard]))
            yield result

    def close(self) -> None:
        """Make every call raise `CancelledError`, so that the threads of an interrupted command come to an end."""
        self._is_closed = True

    def require_open(self) -> None:
        """Raise `CancelledError` after `close`."""
        if self._is_closed:
            raise CancelledError


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Call a function in a new thread, which has this one's context and does not hold up the process's exit."""
    future = Future[T]()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[call], daemon=True).start()
    return future
