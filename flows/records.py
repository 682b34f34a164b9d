"""What this layer stores."""

from typing import Any

from swe_flywheel.infra.storage.store import Record, table


class Run(Record):
    table = table("runs")
    request: str
    """A hash of what was asked for. The same request resumes this run while it is unfinished."""
    iterations: int
    start: str
    grows: bool = False
    """Its first iteration adds to the set, as later ones do, after taking up any new commits."""


class Stage(Record):
    """A finished stage of an iteration. A resumed run takes its result from here. Notes on a run or an audit too."""

    table = table("stages", "run")
    run: str
    result: dict[str, Any]

    @staticmethod
    def audits_of(set_name: str) -> str:
        """The `run` under which a set's audits are noted."""
        return f"audits of {set_name}"


class Iteration(Record):
    table = table("iterations", "run")
    run: str
    number: int
    tasks: int
    rollouts: int
    started_from: str
    checkpoint: str
    promoted: bool
    stages: dict[str, dict[str, Any]]
