"""The results of one task's checks, each under a hash of everything that it depends on."""

from collections.abc import Callable, Iterable

from swe_flywheel.verifiers.records import CheckResult, Failure, Guards

Recall = Callable[[list[str]], Iterable[CheckResult]]
"""Looks stored results up by their ids."""


class ResultCache:
    """Holds the results that a grader starts with, fetches others through `recall`, and collects the new ones."""

    def __init__(self, task: str, known: Iterable[CheckResult], recall: Recall | None) -> None:
        self._task = task
        self._recall = recall
        self._results = {result.id: result for result in known}
        self._new: list[CheckResult] = []

    def prefetch(self, *keys: str) -> None:
        """Ask `recall`, in one query, for those of the keys that are not in memory."""
        missing = [key for key in keys if key not in self._results]
        if self._recall and missing:
            self._results.update((result.id, result) for result in self._recall(missing))

    def get(self, key: str) -> CheckResult | None:
        """Return the result under `key` if it is in memory. See `prefetch`."""
        return self._results.get(key)

    def add(self, key: str, failure: Failure, guards: Guards | None = None) -> None:
        """Record a check's result. A `Failure` with no reasons is a pass."""
        result = CheckResult(id=key, task=self._task, guards=guards, **failure.model_dump())
        self._results[key] = result
        self._new.append(result)

    def widenings(self) -> list[CheckResult]:
        """List the results that say which tests widen the task's scope. A recheck must use the same ones."""
        return [result for result in self._results.values() if result.guards is not None]

    def new_results(self) -> list[CheckResult]:
        """List the results that were added, oldest first."""
        return list(self._new)

    def checkpoint(self) -> int:
        """Return a mark for `roll_back`."""
        return len(self._new)

    def roll_back(self, checkpoint: int) -> None:
        """Forget the results that were added since `checkpoint`."""
        for result in self._new[checkpoint:]:
            self._results.pop(result.id, None)
        del self._new[checkpoint:]
