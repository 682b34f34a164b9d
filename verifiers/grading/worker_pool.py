"""Where the threads of a process that has the store take turns to grade."""

import os
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary, WeakValueDictionary

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import CheckResult, Verdict

_RECENT_RESULTS = 4096
_CALLERS_PER_WORKER = 8


class GradingPool:
    """However many threads ask, one grade runs per worker, first come first served, and no check runs twice."""

    def __init__(self, store: Store, workers: int) -> None:
        self._store, self._lock = store, threading.Lock()
        self._workers = ThreadPoolExecutor(workers, "flywheel-grade")
        self._turns: WeakValueDictionary[tuple[str, bytes], threading.Semaphore] = WeakValueDictionary()
        self._recent: OrderedDict[str, CheckResult] = OrderedDict()
        self.callers = ThreadPoolExecutor(_CALLERS_PER_WORKER * workers, "flywheel-wait")
        """Threads that wait on behalf of coroutines, which would otherwise use up their loop's own."""

    def grade(self, grader: Grader, patch: bytes, quick: bool) -> Verdict:
        """The caller stores `grader.fresh`."""
        with self._lock:
            turn = self._turns.setdefault((grader.case.task.id, patch), threading.Semaphore())
        with turn:  # An equal patch waits here, without a worker, and then recalls the results of this one.
            before = len(grader.fresh)
            verdict = self._workers.submit(grader.grade, patch, quick).result()
            self._remember(grader.fresh[before:])
        return verdict

    def recall(self, ids: list[str]) -> list[CheckResult]:
        """Writes are batched, so the newest results may not be in the store yet."""
        with self._lock:
            found = {name: self._recent[name] for name in ids if name in self._recent}
        older = [name for name in ids if name not in found]
        return [*found.values(), *(self._store.find(CheckResult, id=older) if older else ())]

    def _remember(self, results: list[CheckResult]) -> None:
        with self._lock:
            self._recent.update((result.id, result) for result in results)
            while len(self._recent) > _RECENT_RESULTS:
                self._recent.popitem(last=False)


_desks: WeakKeyDictionary[Home, GradingPool] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_desks.clear)  # A child has none of a desk's threads.


def desk_of(home: Home) -> GradingPool:
    return _desks.get(home) or _desks.setdefault(home, GradingPool(home.store, home.settings.worker_count))
