"""Errors that are shown to the user as one line, each with its exit status."""

import errno

FULL_DISK = "the disk is full; free some space, or run `flywheel gc`, and the same command goes on from here"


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


def cause_of(error: Exception) -> str:
    if isinstance(error, FlywheelError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return FULL_DISK
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    return f"unexpected {type(error).__name__}: {error}; --verbose shows where"
