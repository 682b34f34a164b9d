"""Recognising a task that adds nothing to those that are already chosen."""

from collections import defaultdict
from collections.abc import Collection

from swe_flywheel.environments.records import Candidate, Task

_SHARED_LINES = 0.8
"""Two commits that share more than this part of their changed lines are duplicates."""
_Symptom = tuple[str, str, frozenset[str]]


class DuplicateIndex:
    """The tasks that are chosen so far, indexed to find the one that a candidate duplicates."""

    def __init__(self) -> None:
        self._by_fingerprint: dict[str, str] = {}
        self._commits: list[Task] = []
        self._by_symptom: dict[_Symptom, list[Task]] = defaultdict(list)

    def add(self, task: Task, targets: Collection[str]) -> None:
        """Add a chosen task, whose target tests are `targets`."""
        self._by_fingerprint[task.fingerprint] = task.id
        if task.kind == "commit":
            self._commits.append(task)
        self._by_symptom[_symptom(task, targets)].append(task)

    def original_of(self, candidate: Candidate, targets: Collection[str]) -> str | None:
        """Return the id of a chosen task that the candidate duplicates, if there is one.

        That is a task with the same change, a commit with nearly the same lines, or a task that fails the same tests
        and shares a changed line, as a pull request and one of its commits may.
        """
        if candidate.fingerprint in self._by_fingerprint:
            return self._by_fingerprint[candidate.fingerprint]
        lines = set(candidate.lines)
        same_symptom = self._by_symptom.get(_symptom(candidate, targets), [])
        similar = [task for task in same_symptom if not lines.isdisjoint(task.lines)]
        if candidate.kind == "commit":
            similar += [task for task in self._commits if _are_mostly_shared(lines, set(task.lines))]
        return next((task.id for task in similar), None)


def _are_mostly_shared(lines: set[str], other_lines: set[str]) -> bool:
    return len(lines & other_lines) > _SHARED_LINES * len(lines | other_lines)


def _symptom(candidate: Candidate, targets: Collection[str]) -> _Symptom:
    """Return a task's kind, its function and the tests that it fails. A model's bug counts as a mutation."""
    kind = "mutation" if candidate.kind == "proposed" else candidate.kind
    return kind, candidate.focus, frozenset(targets)
