"""Errors that are shown to the user as one line, each with its exit status."""


class FlywheelError(Exception):
    """The work could not be done."""

    exit_status = 1


class InputError(FlywheelError):
    """The input was wrong."""

    exit_status = 2


class SandboxError(FlywheelError):
    """A sandbox failed through no fault of the code in it. Never a reward."""
