"""How a stage spreads its work, without knowing whether threads or Dask will run it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar, runtime_checkable

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import activity, progress_bar

Shard = TypeVar("Shard")
Result = TypeVar("Result")
_AHEAD = 32
"""Shards per worker that may run ahead of the reader: few enough for flat memory, enough to get past a slow one."""


class Fanout(Protocol):
    """A way to run one function on many shards of work in parallel."""

    def __call__(self, home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
        """Run `work` on every shard, and yield the results in the shards' order."""


@runtime_checkable
class Labelled(Protocol):
    """A shard that can tell a person what it is about."""

    @property
    def progress_label(self) -> str:
        """A few words, such as `task 1a2b3c`."""


def run_shard(home: Home, work: Callable[[Home, Shard], Result], shard: Shard) -> Result:
    """Run `work` on one shard, on a worker. A shard that has a label is shown meanwhile."""
    if not isinstance(shard, Labelled):
        return work(home, shard)
    with activity(shard.progress_label):
        return work(home, shard)


def on_threads(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    """Run `work` on every shard in a thread pool. This is the `Fanout` of short commands, which start no server."""
    workers = home.settings.local_worker_count
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for shard in shards:
            pending.append(pool.submit(run_shard, home, work, shard))
            if len(pending) >= _AHEAD * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def with_progress(title: str, results: Iterator[Result], total: int) -> Iterator[Result]:
    """Yield the results while showing a progress bar."""
    with progress_bar(title, total) as advance:
        for result in results:
            advance(1)
            yield result
