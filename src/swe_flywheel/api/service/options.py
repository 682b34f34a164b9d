"""Where the service listens, and its bounds."""

from typing import NamedTuple

TOKEN_VARIABLE = "FLYWHEEL_GRADER_TOKEN"


class ServiceOptions(NamedTuple):
    host: str
    port: int
    queue: int
    """Patches and commands that may be waiting or running."""
    max_body_mb: int
    workspaces: int
    idle_seconds: float
    as_is: bool
    """Fresh tasks are not hardened first."""
