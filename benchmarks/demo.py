"""Time the demo in a new home, and check what it is meant to show."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from support.reporting import Target, at_least, at_most, make_parser, new_home, report

from swe_flywheel.api.results import RunResult

SETTINGS = Path(__file__).parents[1] / "examples/demo.toml"


def targets(sources: Sequence[str]) -> Iterator[Target]:
    """Run two iterations. They should change the weights, and the second should train on hardened verifiers."""
    with new_home(SETTINGS.read_text()) as (_, flywheel):
        began = time.monotonic()
        result: RunResult = flywheel("run", *sources, "--iterations", "2")
        minutes = (time.monotonic() - began) / 60
    jobs = [iteration["stages"]["train"] for iteration in result["iterations"]]
    mixed_groups = sum(step["mixed_groups"] for job in jobs for step in job["steps"] if step["gradient_norm"])
    hardened = sum(count for version, count in jobs[1]["verifier_versions"].items() if version != "1")
    yield at_most("minutes for two iterations", minutes, 15, digits=1)
    yield at_least("mixed groups that changed the weights", mixed_groups, 1)
    yield at_least("hardened verifiers in iteration 2", hardened, 1)


def main() -> None:
    options = make_parser(__doc__).parse_args()
    report(list(targets(options.source)), options.json)


if __name__ == "__main__":
    main()
