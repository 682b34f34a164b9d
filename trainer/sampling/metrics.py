"""Measuring a sampler's throughput, its use of the KV cache, and how well it speculates."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from swe_flywheel.trainer.job_folder import SamplingMetrics


class ThroughputMeter:
    """Counters that any thread may add to, and that `read` reports and resets."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._busy_threads = 0
        self._busy_seconds = 0.0
        self._last_change = 0.0
        self._counts = Counter[str]()
        self._peaks = SamplingMetrics()

    @property
    def is_busy(self) -> bool:
        """Whether any thread is sampling."""
        return self._busy_threads > 0

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Count the time inside this block as sampling. Time that several threads spend at once counts once."""
        self._advance_clock(1)
        try:
            yield
        finally:
            self._advance_clock(-1)

    def add(self, tokens: int = 0, verifications: int = 0, accepted: int = 0) -> None:
        """Count sampled tokens, speculative steps, and the guessed tokens that those steps accepted."""
        with self._lock:
            self._counts.update(tokens=tokens, verifications=verifications, accepted=accepted)

    def note_cache_use(self, tokens: int | None, share: float | None = None) -> None:
        """Note how full the KV cache is, in tokens and as a share, where they are known. The peaks are kept."""
        with self._lock:
            if share is not None:
                self._peaks["kv_share"] = max(share, self._peaks.get("kv_share", 0))
            if tokens is not None:
                self._peaks["kv_tokens"] = max(tokens, self._peaks.get("kv_tokens", 0))

    def read(self) -> SamplingMetrics:
        """Return what was measured since the last call, and start again from zero."""
        self._advance_clock(0)
        with self._lock:
            counts, self._counts = self._counts, Counter()
            metrics, self._peaks = self._peaks, SamplingMetrics()
            seconds, self._busy_seconds = self._busy_seconds, 0.0
        if counts["tokens"] and seconds:
            metrics["tokens_per_minute"] = 60 * counts["tokens"] / seconds
        if counts["verifications"]:
            metrics["accepted_length"] = 1 + counts["accepted"] / counts["verifications"]
        return metrics

    def _advance_clock(self, more_threads: int) -> None:
        """Count the time since the last change if any thread was busy, then change the number of busy threads."""
        with self._lock:
            now = time.monotonic()
            if self._busy_threads:
                self._busy_seconds += now - self._last_change
            self._busy_threads += more_threads
            self._last_change = now
