"""The results of one task's checks, each under a hash of all that it depends on."""

from collections.abc import Callable, Iterable

from swe_flywheel.verifiers.records import CheckResult, Failure

Recall = Callable[[list[str]], Iterable[CheckResult]]


class Results(dict[str, CheckResult]):
    def __init__(self, task: str, known: Iterable[CheckResult], recall: Recall | None) -> None:
        super().__init__({result.id: result for result in known})
        self._task, self._recall = task, recall
        self.fresh: list[CheckResult] = []

    def look_up(self, *keys: str) -> None:
        if self._recall and (due := [key for key in keys if key not in self]):
            self.update((result.id, result) for result in self._recall(due))

    def keep(self, key: str, failure: Failure) -> None:
        self[key] = CheckResult(id=key, task=self._task, **failure.model_dump())
        self.fresh.append(self[key])
