"""The pool of threads that grade in a process that has the store, shared by all callers of one home."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from cachetools import LRUCache

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import CheckResult, Verdict

T = TypeVar("T")

_RECENT_RESULTS = 4096
_RECENT_WORK = 1024
_CALLERS_PER_WORKER = 8


class GradingPool:
    """Runs one grade per worker, first come first served, however many threads ask. No check runs twice."""

    def __init__(self, store: Store, workers: int) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(workers, "flywheel-grade")
        self._patch_locks: WeakValueDictionary[tuple[str, bytes], threading.Semaphore] = WeakValueDictionary()
        self._recent: LRUCache[str, CheckResult] = LRUCache(_RECENT_RESULTS)
        self._recent_work: LRUCache[str, Future[Any]] = LRUCache(_RECENT_WORK)
        self.callers = ThreadPoolExecutor(_CALLERS_PER_WORKER * workers, "flywheel-wait")
        """Threads that wait on behalf of coroutines, which would otherwise use up their loop's own."""

    def grade(self, grader: Grader, patch: bytes, quick: bool) -> Verdict:
        """Grade a patch on the next free worker, and wait for the verdict. The caller stores the new results."""
        with self._lock:
            patch_lock = self._patch_locks.setdefault((grader.case.task.id, patch), threading.Semaphore())
        with patch_lock:  # An equal patch waits here, without a worker, and then recalls the results of this one.
            earlier = len(grader.new_results())
            verdict = self._workers.submit(grader.grade, patch, quick).result()
            with self._lock:
                self._recent.update((result.id, result) for result in grader.new_results()[earlier:])
        return verdict

    def run_once(self, key: str, work: Callable[[], T]) -> T:
        """Run other work on the next free worker, and wait for it. Recent callers with one `key` share one result."""
        with self._lock:
            if key not in self._recent_work:
                self._recent_work[key] = self._workers.submit(work)
            future: Future[T] = self._recent_work[key]
        if future.exception():
            self.forget(key)
        return future.result()

    def forget(self, key: str) -> None:
        """Drop a result of `run_once`, so that the next caller with its key does the work again."""
        with self._lock:
            self._recent_work.pop(key, None)

    def recall(self, ids: list[str]) -> list[CheckResult]:
        """Look check results up in memory, and then in the store. Writes are batched, so it may lack the newest."""
        with self._lock:
            recent = {key: self._recent[key] for key in ids if key in self._recent}
        older = [key for key in ids if key not in recent]
        stored = self._store.find(CheckResult, id=older) if older else []
        return [*recent.values(), *stored]


_pools: WeakKeyDictionary[Home, GradingPool] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_pools.clear)  # A child has none of a pool's threads.


def grading_pool_of(home: Home) -> GradingPool:
    """Return the home's grading pool, which is made on first use."""
    return _pools.get(home) or _pools.setdefault(home, GradingPool(home.store, home.settings.worker_count))
