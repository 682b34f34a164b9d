"""Asking a server for many completions at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from swe_flywheel.trainer.sampling.protocol import Completion, Request


class RequestPool:
    """The limit holds over all callers."""

    def __init__(self, concurrency: int) -> None:
        self._pool = ThreadPoolExecutor(concurrency)

    def sample(
        self, requests: Sequence[Request], complete: Callable[[Request, int], Completion]
    ) -> Iterator[list[Completion]]:
        groups = [[self._pool.submit(complete, request, seed) for seed in request.seeds] for request in requests]
        try:
            yield from ([future.result() for future in group] for group in groups)
        finally:
            for future in (future for group in groups for future in group):
                future.cancel()
