"""The program `command`: it runs a test command, and hands out the result files that the command wrote."""

from __future__ import annotations

import glob
import json
import os
import subprocess
import sys
from typing import TYPE_CHECKING

from .runtime.logged_commands import CommandFailed
from .runtime.services import prepare

if TYPE_CHECKING:
    from .runtime.messages import CommandReply, CommandRequest


def main(request: CommandRequest) -> None:
    """Run each command, write `results.json`, and exit with the last status that was not zero."""
    try:
        prepare(request)
    except CommandFailed:
        sys.exit(2)
    reply: CommandReply = {"files": []}
    status = 0
    for test_file, command in request["commands"]:
        for path in _files_matching(request["junit"]):  # One that the patch brought is no result.
            os.remove(path)
        status = subprocess.run(["sh", "-c", command]).returncode or status
        for path in _files_matching(request["junit"]):
            with open(path, "rb") as file:
                reply["files"].append((test_file, file.read().decode("latin-1")))
    with open("/out/results.json", "w") as output:
        json.dump(reply, output)
    sys.exit(min(abs(status), 125))


def _files_matching(pattern: str) -> list[str]:
    return sorted(path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path))
