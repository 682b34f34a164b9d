"""Telling a task that adds nothing to those already chosen. Pure."""

from collections import defaultdict
from collections.abc import Collection

from swe_flywheel.environments.records import Candidate, Task

_ALIKE = 0.8


class Chosen:
    def __init__(self) -> None:
        self._by_fingerprint: dict[str, str] = {}
        self._commits: list[Task] = []
        self._by_symptom: dict[tuple[str, str, frozenset[str]], list[Task]] = defaultdict(list)

    def add(self, task: Task, targets: Collection[str]) -> None:
        self._by_fingerprint[task.fingerprint] = task.id
        self._by_symptom[_family(task), task.focus, frozenset(targets)].append(task)
        if task.kind == "commit":
            self._commits.append(task)

    def twin_of(self, candidate: Candidate, targets: Collection[str] = ()) -> str | None:
        """A task with the same change, a commit with nearly the same, or a bug in the same line that fails
        the same tests."""
        lines = set(candidate.lines)
        commits = self._commits if candidate.kind == "commit" else ()
        alike = [one for one in commits if len(lines & set(one.lines)) > _ALIKE * len(lines | set(one.lines))]
        beside = self._by_symptom.get((_family(candidate), candidate.focus, frozenset(targets)), ())
        alike += [one for one in beside if candidate.kind != "commit" and not lines.isdisjoint(one.lines)]
        return self._by_fingerprint.get(candidate.fingerprint) or next((one.id for one in alike), None)


def _family(candidate: Candidate) -> str:
    return "mutation" if candidate.kind == "proposed" else candidate.kind
