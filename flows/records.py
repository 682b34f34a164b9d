"""The stored records of the loop: its runs, their finished stages, and their iterations."""

from typing import Any

from swe_flywheel.infra.storage.records import Record, table


class Run(Record):
    """One request to run the loop for some iterations."""

    table = table("runs")
    request: str
    """A hash of what was asked for. The same request resumes this run while it is unfinished."""
    iterations: int
    start: str
    """The id of the checkpoint that its first iteration starts from."""
    grows: bool = False
    """Its first iteration adds to the set, as later ones do, after taking up any new commits."""


class Stage(Record):
    """The result of a finished stage, which a resumed run reuses.

    The table also holds notes about a run (see `change_detection.py`) and the figures of each audit.
    """

    table = table("stages", "run")
    run: str
    result: dict[str, Any]

    @staticmethod
    def audits_of(set_name: str) -> str:
        """Return the `run` under which a set's audits are stored."""
        return f"audits of {set_name}"


class Iteration(Record):
    """One finished turn of the loop."""

    table = table("iterations", "run")
    run: str
    number: int
    tasks: int
    rollouts: int
    started_from: str
    checkpoint: str
    promoted: bool
    stages: dict[str, dict[str, Any]]
    """Each stage's result, by name. `results.StageResults` has their types."""

    @property
    def next_start(self) -> str:
        """The checkpoint that the next iteration starts from: this one's if it was promoted, or else the same again."""
        return self.checkpoint if self.promoted else self.started_from
