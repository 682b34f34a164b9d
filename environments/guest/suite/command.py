"""Runs a test command, and hands out the result files that it wrote."""

from __future__ import annotations

import glob
import json
import os
import subprocess
import sys
from typing import Any

from ..runtime.logged_commands import Failed
from ..runtime.services import prepare


def main(request: dict[str, Any]) -> None:
    try:
        prepare(request)
    except Failed:
        sys.exit(2)
    results, status = [], 0
    for module, line in request["commands"]:
        for path in _found(request["junit"]):  # One that the patch brought is no result.
            os.remove(path)
        status = subprocess.run(["sh", "-c", line]).returncode or status
        for path in _found(request["junit"]):
            with open(path, "rb") as file:
                results.append([module, file.read().decode("latin-1")])
    with open("/out/results.json", "w") as out:
        json.dump({"files": results}, out)
    sys.exit(min(abs(status), 125))


def _found(pattern: str) -> list[str]:
    return sorted(path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path))
