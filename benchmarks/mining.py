"""Mines synthetic tasks from released packages, and measures their number, variety and storage."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from reporting import Target, new_home, parser, report

from swe_flywheel.infra.progress import say

PACKAGES = [
    "pypi:h11==0.14.0",
    "pypi:funcy==2.0",
    "pypi:toolz==1.0.0",
    "pypi:parse==1.20.2",
    "pypi:voluptuous==0.15.2",
]
TASKS, LARGEST_SHARE, KILOBYTES = 300, 0.35, 100


def stored_bytes(home: Path) -> int:
    """The store, blobs, the source, the published set and Prefect's database. Not the builds, or Prefect's UI files."""
    fixed = home / "builds", home / "prefect" / "ui"
    files = (path for path in home.rglob("*") if path.is_file() and not any(map(path.is_relative_to, fixed)))
    return sum(path.stat().st_size for path in files)


def measure(home: Path, flywheel: Callable[..., Any], source: str, set_name: str) -> Iterator[Target]:
    before, began = stored_bytes(home), time.monotonic()
    flywheel("mine", source, "--limit", str(TASKS), "--set", set_name)
    tasks = flywheel("tasks", "list", "--set", set_name)
    changes = Counter(task["change"] for task in tasks)
    say(f"{source}: {time.monotonic() - began:.0f} s, {dict(changes.most_common())}")
    share, size = max(changes.values()) / len(tasks), (stored_bytes(home) - before) / len(tasks) / 1000
    yield Target(f"{source}: admitted synthetic tasks", len(tasks), TASKS, len(tasks) >= TASKS)
    yield Target(f"{source}: share of the commonest change", round(share, 3), LARGEST_SHARE, share <= LARGEST_SHARE)
    yield Target(f"{source}: KB per task beyond the build", round(size, 1), KILOBYTES, size < KILOBYTES)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    with new_home('mining.kinds = ["mutation", "combined", "reimplement"]') as opened:
        sources = enumerate(arguments.source or PACKAGES)
        report([one for n, source in sources for one in measure(*opened, source, f"set{n}")], arguments.json)
