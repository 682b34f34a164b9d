"""Asking a server for many completions at once."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from swe_flywheel.trainer.sampling.protocol import Completion, Request


class RequestPool:
    """Runs at most `concurrency` completions at a time, however many threads call it."""

    def __init__(self, concurrency: int) -> None:
        self._pool = ThreadPoolExecutor(concurrency)

    def sample(
        self, requests: Sequence[Request], complete: Callable[[Request, int], Completion]
    ) -> Iterator[list[Completion]]:
        """Call `complete` for each request and seed, and yield each request's results in order.

        If one fails, or the caller stops early, those that have not started are cancelled.
        """
        groups = [[self._pool.submit(complete, request, seed) for seed in request.seeds] for request in requests]
        try:
            for group in groups:
                yield [future.result() for future in group]
        finally:
            for future in itertools.chain.from_iterable(groups):
                future.cancel()
