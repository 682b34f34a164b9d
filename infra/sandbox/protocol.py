"""What every sandbox offers: run one command on given files, within limits, and forget it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from swe_flywheel.infra.sandbox.inside.usage import MEMORY_FILES

WORK = "/work"
OUT = "/out"
TOOLS = "/flywheel"
USER_ID = 65534
SYMLINK = 0o120000
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
OLDEST_PYTHON = 8
"""The minor version of the oldest Python 3 that the supervisor and the guests run on."""

# "lost" means that the supervisor itself was killed after the command had started.
Cap = Literal["cpu", "wall", "memory", "processes", "disk", "output", "lost"]


class File(NamedTuple):
    """A file's content and its mode, as git counts modes. A symlink's content is its target."""

    data: bytes
    mode: int = 0o100644


class Login(NamedTuple):
    origin: str
    """The scheme, host and port that the proxy turns to."""
    authorization: str


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float
    wall_seconds: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_mb: int = 16

    def plus(self, seconds: float) -> "Limits":
        """With this much more CPU time, and twice as much more on the wall clock."""
        return replace(self, cpu_seconds=self.cpu_seconds + seconds, wall_seconds=self.wall_seconds + 2 * seconds)


class Parent(NamedTuple):
    """A program that loads what many commands need and then serves, as `forkserver` describes."""

    argv: Sequence[str]
    files: Mapping[str, File]
    key: str
    """The same for the same program and files."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    limits: Limits
    files: Mapping[str, File] = field(default_factory=dict)
    """By absolute path, each inside a scratch folder."""
    variables: Mapping[str, str] = field(default_factory=dict)
    read_only: Mapping[str, Path] = field(default_factory=dict)
    """Host folders or files, by the path at which the command sees them."""
    extra_scratch: Sequence[str] = ()
    hosts: frozenset[str] = frozenset()
    """The only `host:port` pairs that the command may reach, through a proxy."""
    logins: Mapping[str, "Login"] = field(default_factory=dict)
    """By `host:port`. The command asks these hosts in plain HTTP, and the proxy signs in for it."""
    parent: Parent | None = None
    """Where it can be had, a copy of it goes on in place of `argv`, which must come to the same."""

    @property
    def scratch(self) -> list[str]:
        """The writable folders. They start empty, live in memory and end with the run."""
        return [WORK, OUT, TOOLS, "/tmp", "/dev/shm", *self.extra_scratch]

    @property
    def scratch_mb(self) -> dict[str, int]:
        """The size of each file system in memory. That of `memfd_create` leaves a poll room to name the cap."""
        return dict.fromkeys(self.scratch, self.limits.disk_mb) | {MEMORY_FILES: 2 * self.limits.memory_mb}


@dataclass(frozen=True)
class Result:
    status: int
    """The exit status, or minus the signal that ended the command."""
    exceeded: Cap | None
    output: bytes
    """The end of standard output and standard error."""
    files: Mapping[str, bytes]
    """The regular files that the command left directly in `/out`."""
    cpu_seconds: float
    wall_seconds: float
    warm: bool = False
    """The command's parent served it."""


class Sandbox(Hashable, Protocol):
    name: str

    @property
    def runtime(self) -> str:
        """Identifies the interpreter and system that commands see. A build is valid for one runtime."""

    @property
    def python(self) -> str:
        """The interpreter, as a command names it."""

    @property
    def version(self) -> str:
        """The interpreter's, as `3.N`."""

    @property
    def variables(self) -> Mapping[str, str]:
        """Those that its programs need, such as `PATH`."""

    def versions(self) -> list[str]:
        """The interpreters that `variant` may offer."""

    def variant(self, python: str | None, image: str | None = None, dockerfile: str | None = None) -> "Sandbox":
        """The same back end with another interpreter or image. Raises `FlywheelError` if that cannot be had."""

    def run(self, command: Command) -> Result:
        """Raises `SandboxError` when the sandbox, and not the command, failed."""
