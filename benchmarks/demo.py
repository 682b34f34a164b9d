"""Times the demo in a new home, and checks what it is meant to show."""

import time
from pathlib import Path
from typing import Any

from reporting import Target, new_home, parser, report

SETTINGS = Path(__file__).parents[1] / "examples/demo.toml"


def turn_twice(sources: list[str]) -> tuple[float, list[dict[str, Any]]]:
    with new_home(SETTINGS.read_text()) as (_, flywheel):
        began = time.monotonic()
        iterations = flywheel("run", *sources, "--iterations", "2")["iterations"]
        return (time.monotonic() - began) / 60, iterations


def targets(minutes: float, iterations: list[dict[str, Any]]) -> list[Target]:
    jobs = [iteration["stages"]["train"] for iteration in iterations]
    mixed = sum(step["mixed_groups"] for job in jobs for step in job["steps"] if step["gradient_norm"])
    hardened = sum(count for version, count in jobs[1]["verifier_versions"].items() if version != "1")
    return [
        Target("minutes for two iterations", round(minutes, 1), 15, minutes <= 15),
        Target("mixed groups that changed the weights", mixed, 1, mixed >= 1),
        Target("hardened verifiers in iteration 2", hardened, 1, hardened >= 1),
    ]


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    report(targets(*turn_twice(arguments.source)), arguments.json)
