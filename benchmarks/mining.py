"""Mine synthetic tasks from released packages, and measure their number, variety and storage."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from support.reporting import Target, at_least, at_most, make_parser, new_home, report

from swe_flywheel.api.results import TaskSummary
from swe_flywheel.infra.progress import say

PACKAGES = [
    "pypi:h11==0.14.0",
    "pypi:funcy==2.0",
    "pypi:toolz==1.0.0",
    "pypi:parse==1.20.2",
    "pypi:voluptuous==0.15.2",
]
SETTINGS = 'mining.kinds = ["mutation", "combined", "reimplement"]'
TASKS = 300
LARGEST_SHARE = 0.35
KILOBYTES_PER_TASK = 100


def stored_bytes(home: Path) -> int:
    """Return the size of a home without its builds and Prefect's UI files, which do not grow with the tasks."""
    left_out = home / "builds", home / "prefect" / "ui"
    files = (path for path in home.rglob("*") if path.is_file() and not any(map(path.is_relative_to, left_out)))
    return sum(path.stat().st_size for path in files)


def source_targets(home: Path, flywheel: Callable[..., Any], source: str, set_name: str) -> Iterator[Target]:
    """Mine one source into a set of its own, and yield its figures."""
    bytes_before = stored_bytes(home)
    began = time.monotonic()
    flywheel("mine", source, "--limit", str(TASKS), "--set", set_name)
    tasks: list[TaskSummary] = flywheel("tasks", "list", "--set", set_name)
    changes = Counter(task["change"] for task in tasks)
    say(f"{source}: {time.monotonic() - began:.0f} s, {dict(changes.most_common())}")
    share = max(changes.values()) / len(tasks)
    size = (stored_bytes(home) - bytes_before) / len(tasks) / 1000
    yield at_least(f"{source}: admitted synthetic tasks", len(tasks), TASKS)
    yield at_most(f"{source}: share of the commonest change", share, LARGEST_SHARE, digits=3)
    yield at_most(f"{source}: KB per task beyond the build", size, KILOBYTES_PER_TASK, digits=1)


def main() -> None:
    options = make_parser(__doc__).parse_args()
    targets: list[Target] = []
    with new_home(SETTINGS) as (home, flywheel):
        for number, source in enumerate(options.source or PACKAGES):
            targets += source_targets(home, flywheel, source, f"set{number}")
        report(targets, options.json)


if __name__ == "__main__":
    main()
