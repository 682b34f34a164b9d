"""How a stage spreads its work, without knowing whether threads or Dask will run it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import progress_bar

Shard = TypeVar("Shard")
Result = TypeVar("Result")
_AHEAD = 32
"""Shards per worker that may run ahead of the reader: few enough for flat memory, enough to get past a slow one."""


class Fanout(Protocol):
    def __call__(self, home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
        """Run `work` on every shard, and yield the results in the shards' order."""


def on_threads(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    """For short commands, which start no server."""
    workers = home.settings.local_worker_count
    pool, begun = ThreadPoolExecutor(workers), deque[Future[Result]]()
    try:
        for shard in shards:
            begun.append(pool.submit(work, home, shard))
            if len(begun) >= _AHEAD * workers:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def with_progress(title: str, results: Iterator[Result], total: int) -> Iterator[Result]:
    with progress_bar(title, total) as advance:
        for result in results:
            advance(1)
            yield result
