"""What a sampler has done since it was last asked."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class ThroughputMeter:
    def __init__(self) -> None:
        self._lock, self._callers, self._since, self._seconds = threading.Lock(), 0, 0.0, 0.0
        self._sums, self._peaks = Counter[str](), dict[str, float]()

    @property
    def is_busy(self) -> bool:
        return self._callers > 0

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Time counts once, however many threads are at work."""
        self._change(1)
        try:
            yield
        finally:
            self._change(-1)

    def add(self, tokens: int = 0, verifications: int = 0, accepted: int = 0) -> None:
        with self._lock:
            self._sums.update(tokens=tokens, verifications=verifications, accepted=accepted)

    def peak(self, **values: float) -> None:
        with self._lock:
            self._peaks |= {name: max(value, self._peaks.get(name, 0)) for name, value in values.items()}

    def read(self) -> dict[str, float]:
        """The accepted length counts the target's own token, so it is 1 for a draft that is always wrong."""
        self._change(0)
        with self._lock:
            sums, found, seconds = self._sums, self._peaks, self._seconds
            self._sums, self._peaks, self._seconds = Counter(), {}, 0.0
        if sums["tokens"] and seconds:
            found["tokens_per_minute"] = 60 * sums["tokens"] / seconds
        if sums["verifications"]:
            found["accepted_length"] = 1 + sums["accepted"] / sums["verifications"]
        return found

    def _change(self, callers: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._seconds += now - self._since if self._callers else 0
            self._callers, self._since = self._callers + callers, now
