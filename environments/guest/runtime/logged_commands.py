"""Running the commands of a build, so that its log shows each one."""

from __future__ import annotations

import shlex
import subprocess

RECIPE_FAILED = "the recipe's command"
"""How the log's last line starts when one of the user's own commands fails. The host looks for it."""


class CommandFailed(Exception):
    """A step that the build or the set-up needs has failed. The reason is already in the log."""


def succeeds(*command: str) -> bool:
    """Log and run a command, and say whether it succeeded."""
    print("$", " ".join(map(shlex.quote, command)), flush=True)
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0
    except OSError as error:
        print(f"error: cannot run {command[0]}: {error.strerror}", flush=True)
        return False


def require(*command: str) -> None:
    """Log and run a command, and raise `CommandFailed` if it fails."""
    if not succeeds(*command):
        raise CommandFailed


def run_recipe(line: str) -> None:
    """Log and run a shell command from the user's recipe, and raise `CommandFailed` if it fails."""
    print("$", line, flush=True)
    status = subprocess.run(["sh", "-c", line], stdin=subprocess.DEVNULL).returncode
    if status:
        print(f"error: {RECIPE_FAILED} `{line}` ended with status {status}", flush=True)
        raise CommandFailed
