"""The protocol of every sandbox: run a command or a shell on given files, within limits, and keep nothing of it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from swe_flywheel.infra.sandbox.inside.messages import Cap
from swe_flywheel.infra.sandbox.inside.usage import MEMORY_FILES

WORK = "/work"
OUT = "/out"
TOOLS = "/flywheel"
USER_ID = 65534
SYMLINK = 0o120000
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
OLDEST_PYTHON = 8
"""The minor version of the oldest Python 3 that the supervisor and the guests run on."""


class File(NamedTuple):
    """A file's content and its mode, as git counts modes. A symlink's content is its target."""

    data: bytes
    mode: int = 0o100644


class Login(NamedTuple):
    """The credentials that the proxy adds to a build's requests to a private index."""

    origin: str
    """The scheme, host and port that the proxy connects to."""
    authorization: str


@dataclass(frozen=True)
class Limits:
    """The resources that one command may use, with all of its child processes."""

    cpu_seconds: float
    wall_seconds: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_mb: int = 16

    def plus(self, seconds: float) -> "Limits":
        """Return these limits with `seconds` more CPU time, and twice that much more wall-clock time."""
        return replace(self, cpu_seconds=self.cpu_seconds + seconds, wall_seconds=self.wall_seconds + 2 * seconds)


TRIAL_LIMITS = Limits(cpu_seconds=20, wall_seconds=60, memory_mb=256, processes=16, disk_mb=16)
"""Enough to start an interpreter and print its version."""


class WarmParent(NamedTuple):
    """A warm parent: a program that loads what many commands need, and then is copied for each.

    `inside/forkserver.py` describes how.
    """

    argv: Sequence[str]
    files: Mapping[str, File]
    key: str
    """Identifies the program and its files."""


@dataclass(frozen=True)
class Command:
    """A program to run, with everything that it may see and use."""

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
    logins: Mapping[str, Login] = field(default_factory=dict)
    """By `host:port`. The command asks these hosts in plain HTTP, and the proxy signs in for it."""
    parent: WarmParent | None = None
    """If it can be started, a copy of it runs in place of `argv`. The two must give the same result."""
    may_share_files: bool = False
    """Lets a back end lay many files over a shared copy. Their folders can then be moved only by copying."""
    removed: Sequence[str] = ()
    """Set by such a back end: the files of the shared copy that this command lacks or replaces."""

    @property
    def scratch(self) -> list[str]:
        """The writable folders. They start empty, live in memory and end with the run."""
        return [WORK, OUT, TOOLS, "/tmp", "/dev/shm", *self.extra_scratch]

    @property
    def scratch_mb(self) -> dict[str, int]:
        """The size of each file system in memory.

        The one for `memfd_create` is twice the memory limit, so that a poll names that limit before a write fails.
        """
        return dict.fromkeys(self.scratch, self.limits.disk_mb) | {MEMORY_FILES: 2 * self.limits.memory_mb}


@dataclass(frozen=True)
class Result:
    """How a command ended, and what it left."""

    status: int
    """The exit status, or minus the signal that ended the command."""
    exceeded: Cap | None
    """The limit that ended the command, if one did."""
    output: bytes
    """The end of standard output and standard error."""
    files: Mapping[str, bytes]
    """The regular files that the command left directly in `/out`."""
    cpu_seconds: float
    wall_seconds: float
    warm: bool = False
    """Whether it ran in a copy of the command's parent."""


class Connection(Protocol):
    """A back end's link to the standard streams of a sandbox's process 1."""

    def send(self, data: bytes) -> None:
        """Write to its standard input. If it has gone, the next `receive` tells."""

    def receive(self) -> bytes:
        """Wait for some of its standard output. No bytes mean that it has gone."""

    def errors(self) -> bytes:
        """Return its standard error, once it has gone."""

    def abort(self) -> None:
        """Make a `send` or `receive` in another thread return."""

    def close(self) -> None:
        """End the sandbox, and wait until it is gone."""


class Sandbox(Hashable, Protocol):
    """A back end that runs each command in a fresh, isolated environment."""

    name: str

    @property
    def runtime(self) -> str:
        """An id of the interpreter and system that commands see. A build is valid for one runtime."""

    @property
    def python(self) -> str:
        """The name or path by which a command runs the interpreter."""

    @property
    def version(self) -> str:
        """The interpreter's version, as `3.N`."""

    @property
    def variables(self) -> Mapping[str, str]:
        """The environment variables that the sandbox's programs need, such as `PATH`."""

    def versions(self) -> list[str]:
        """List the versions of Python that `variant` may offer."""

    def variant(self, python: str | None, image: str | None = None, dockerfile: str | None = None) -> "Sandbox":
        """Return this back end with another interpreter or image. Raise `FlywheelError` if that is unavailable."""

    def run(self, command: Command) -> Result:
        """Run a command to its end. Raise `SandboxError` if the sandbox, and not the command, failed."""

    def start_session(self, shell: Command) -> tuple[Connection, bytes]:
        """Start the sandbox of a `Session`. Return the link to it, and the request that it waits for."""
