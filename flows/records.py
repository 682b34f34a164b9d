"""What this layer stores."""

from typing import Any

from swe_flywheel.infra.store import Record, table


class Run(Record):
    table = table("runs")
    request: str
    """A hash of what was asked for. The same request resumes this run while it is unfinished."""
    iterations: int
    start: str


class Stage(Record):
    """A finished stage of an iteration. A resumed run takes its result from here."""

    table = table("stages", "run")
    run: str
    result: dict[str, Any]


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
