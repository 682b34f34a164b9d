"""How a stage spreads its work, without knowing whether threads or Dask will run it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import progress_bar

Shard = TypeVar("Shard")
Result = TypeVar("Result")


class Fanout(Protocol):
    def __call__(self, home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
        """Run `work` on every shard, and yield the results in the shards' order."""


def on_threads(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    """For short commands, which start no server."""
    pool = ThreadPoolExecutor(home.settings.worker_count)
    try:
        yield from pool.map(lambda shard: work(home, shard), shards)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def with_progress(title: str, results: Iterator[Result], total: int) -> Iterator[Result]:
    with progress_bar(title, total) as advance:
        for result in results:
            advance(1)
            yield result
