"""Running the commands of a build, so that its log shows each one."""

from __future__ import annotations

import os
import shlex
import subprocess

RECIPE_FAILED = "the recipe's command"
"""How the log's last line starts when one of the user's own commands fails. The host looks for it."""


class Failed(Exception):
    pass


def succeeds(*command: str) -> bool:
    print("$", " ".join(map(shlex.quote, command)), flush=True)
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0
    except OSError as error:
        print(f"error: cannot run {command[0]}: {error.strerror}", flush=True)
        return False


def require(*command: str) -> None:
    if not succeeds(*command):
        raise Failed


def run_recipe(line: str) -> None:
    """One of the user's own commands."""
    print("$", line, flush=True)
    status = subprocess.run(["sh", "-c", line], stdin=subprocess.DEVNULL).returncode
    if status:
        print(f"error: {RECIPE_FAILED} `{line}` ended with status {status}", flush=True)
        raise Failed


def files_under(root: str) -> set[str]:
    found = set()
    for folder, children, names in os.walk(root):
        links = [name for name in children if os.path.islink(os.path.join(folder, name))]
        found |= {os.path.relpath(os.path.join(folder, name), root) for name in names + links}
    return found
