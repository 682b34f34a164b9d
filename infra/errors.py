"""Errors that are shown to the user as one line, each with its exit status."""

import errno
import tempfile
from pathlib import Path

FULL_DISK = "the disk is full; free some space, or run `flywheel gc`, and the same command goes on from here"
_TRIAL_BYTES = 64 << 10


class FlywheelError(Exception):
    """The work could not be done."""

    exit_status = 1


class InputError(FlywheelError):
    """The input was wrong."""

    exit_status = 2


class SandboxError(FlywheelError):
    """A sandbox failed through no fault of the code in it. Never a reward."""


def positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} must be 1 or more, not {count}")


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def has_no_room(folder: Path) -> bool:
    """Whether a small file is refused there for lack of space, inodes or quota.

    SQLite, git and others report a full disk in words of their own, so a trial tells what they meant.
    """
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        return is_full_disk(error)
    return False


def cause_of(error: Exception) -> str:
    if isinstance(error, FlywheelError):
        return str(error)
    if is_full_disk(error):
        return FULL_DISK
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    return f"unexpected {type(error).__name__}: {error}; --verbose shows where"
