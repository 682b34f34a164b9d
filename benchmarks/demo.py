"""Times the demo in a new home, and checks what it is meant to show."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from swe_flywheel.infra.progress import open_console, table

SETTINGS = Path(__file__).parents[1] / "examples/demo.toml"


def turn_twice(sources: list[str]) -> tuple[float, list[dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as home:
        flywheel = [sys.executable, "-m", "swe_flywheel", "--json", "--home", home, "--config", str(SETTINGS)]
        began = time.monotonic()
        try:
            printed = subprocess.check_output([*flywheel, "run", *sources, "--iterations", "2"])
            return (time.monotonic() - began) / 60, json.loads(printed)["iterations"]
        finally:
            subprocess.check_output([*flywheel, "stop"])


def targets(minutes: float, iterations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    jobs = [iteration["stages"]["train"] for iteration in iterations]
    mixed = sum(step["mixed_groups"] for job in jobs for step in job["steps"] if step["gradient_norm"])
    hardened = sum(count for version, count in jobs[1]["verifier_versions"].items() if version != "1")
    return [
        {"name": "minutes for two iterations", "value": round(minutes, 1), "target": 15, "met": minutes <= 15},
        {"name": "mixed groups that changed the weights", "value": mixed, "target": 1, "met": mixed >= 1},
        {"name": "hardened verifiers in iteration 2", "value": hardened, "target": 1, "met": hardened >= 1},
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", action="append", default=[], help="in place of the demo's own package")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    found = targets(*turn_twice(arguments.source))
    if arguments.json:
        print(json.dumps({"targets": found}))
    else:
        open_console(sys.stdout).print(table([list(one.values()) for one in found], list(found[0])))


if __name__ == "__main__":
    main()
