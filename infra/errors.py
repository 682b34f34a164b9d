"""Errors that are shown to the user as one line, each with its exit status."""

import errno
import tempfile
from pathlib import Path

_FULL_DISK_PROBLEM = "the disk is full"
_FULL_DISK_ADVICE = "free some space, or run `flywheel gc`, and the same command goes on from here"
FULL_DISK = f"{_FULL_DISK_PROBLEM}; {_FULL_DISK_ADVICE}"
_TRIAL_BYTES = 64 << 10


class FlywheelError(Exception):
    """The work could not be done.

    `advice` says what to do about it. It ends the message, after a semicolon, and `flywheel doctor` shows it apart.
    """

    exit_status = 1
    advice = ""

    def __init__(self, *args: object, advice: str = "") -> None:
        if advice:
            self.advice = advice
            args = (f"{args[0]}; {advice}", *args[1:])
        super().__init__(*args)


class InputError(FlywheelError):
    """The input was wrong."""

    exit_status = 2


class SandboxError(FlywheelError):
    """A sandbox failed through no fault of the code in it. This is never turned into a reward."""


def require_positive(**counts: int | None) -> None:
    """Raise `InputError` if any of the named counts is given and less than 1."""
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} must be 1 or more, not {count}")


def is_full_disk(error: Exception) -> bool:
    """Return whether the error says that the disk is full, or that a quota is used up."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def has_no_room(folder: Path) -> bool:
    """Return whether writing a small file in the folder fails for lack of space, inodes or quota.

    SQLite, git and others report a full disk in words of their own, so a trial tells what they meant.
    """
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        return is_full_disk(error)
    return False


def describe_error(error: Exception) -> str:
    """Describe any exception to the user in one line."""
    if isinstance(error, FlywheelError):
        return str(error)
    if is_full_disk(error):
        return FULL_DISK
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    return f"unexpected {type(error).__name__}: {error}; --verbose shows where"


def problem_and_advice(error: Exception) -> tuple[str, str]:
    """Describe an exception in two parts: what went wrong, and what to do about it, which may be empty."""
    if is_full_disk(error):
        return _FULL_DISK_PROBLEM, _FULL_DISK_ADVICE
    if isinstance(error, FlywheelError) and error.advice:
        return str(error).removesuffix(f"; {error.advice}"), error.advice
    return describe_error(error), ""
