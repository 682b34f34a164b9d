"""What the mining stage returns. It is apart from the stage, so that short commands need not import its parsers."""

from collections import Counter
from dataclasses import dataclass, field

from typing_extensions import TypedDict

from swe_flywheel.environments.candidates.rejections import advice_for
from swe_flywheel.environments.records import Task
from swe_flywheel.infra.storage.store import Store


class SourceLostTest(TypedDict):
    """A test of a source that guards nothing, and why."""

    source: str
    test: str
    cause: str


class SourceCredential(TypedDict):
    """A credential that was committed to a source, and what was done with it."""

    source: str
    path: str
    fate: str


class MiningSummary(TypedDict):
    """What `mine` reports about the mining itself, before the set is published."""

    tasks: list[str]
    rejected: dict[str, int]
    advice: dict[str, str]
    """What to try, for each reason in `rejected`."""
    failed_sources: dict[str, str]
    lost_tests: list[SourceLostTest]
    credentials: list[SourceCredential]
    kinds: dict[str, int]
    """The number of tasks of each kind."""


@dataclass
class MiningOutcome:
    """What one run of the mining stage gave, for one source or for all."""

    tasks: list[str] = field(default_factory=list)
    """The ids of the chosen tasks."""
    rejected: Counter[str] = field(default_factory=Counter)
    """The number of candidates that were rejected for each reason."""
    failed_sources: dict[str, str] = field(default_factory=dict)
    """The error of each source that could not be mined, by its location."""
    lost_tests: list[SourceLostTest] = field(default_factory=list)
    credentials: list[SourceCredential] = field(default_factory=list)

    def include(self, other: "MiningOutcome") -> None:
        """Add what another source gave."""
        self.tasks += [task for task in other.tasks if task not in self.tasks]
        self.rejected.update(other.rejected)
        self.failed_sources.update(other.failed_sources)
        self.lost_tests += other.lost_tests
        self.credentials += other.credentials

    def summary(self, store: Store) -> MiningSummary:
        """Return the outcome as plain data, with the tasks counted by kind."""
        kinds = Counter[str](task.kind for task in store.find(Task, id=self.tasks))
        return {
            "tasks": self.tasks,
            "rejected": dict(self.rejected),
            "advice": advice_for(self.rejected),
            "failed_sources": self.failed_sources,
            "lost_tests": self.lost_tests,
            "credentials": self.credentials,
            "kinds": dict(kinds),
        }
