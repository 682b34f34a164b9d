"""Where the service listens, and its limits."""

from dataclasses import dataclass

from swe_flywheel.infra.errors import InputError, require_positive

TOKEN_VARIABLE = "FLYWHEEL_GRADER_TOKEN"


@dataclass(frozen=True)
class ServiceOptions:
    """The options of `flywheel grader`. A value out of range raises `InputError`."""

    host: str
    port: int
    queue: int
    """Patches and commands that may be waiting or running."""
    max_body_mb: int
    workspaces: int
    idle_seconds: float
    as_is: bool
    """Fresh tasks are not hardened first."""

    def __post_init__(self) -> None:
        require_positive(queue=self.queue, max_body_mb=self.max_body_mb, workspaces=self.workspaces)
        if not self.idle_seconds > 0:
            raise InputError(f"idle_seconds must be above 0, not {self.idle_seconds}")
        if not 0 <= self.port < 1 << 16:
            raise InputError(f"a port is from 0, for any free one, to 65535, not {self.port}")
