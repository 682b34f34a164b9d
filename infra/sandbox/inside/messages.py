"""The types of the messages between the host and a sandbox's supervisor.

A message is one line of JSON, followed by the bytes of the files that it lists. This module is not shipped to
sandboxes, so its neighbours import it only under `TYPE_CHECKING`.
"""

from __future__ import annotations

from typing import Literal, TypedDict

Cap = Literal["cpu", "wall", "memory", "processes", "disk", "output", "lost"]
"""The limit that ended a run. `lost` means that the supervisor itself was killed after the command had started."""


class LimitsMessage(TypedDict):
    """`Limits` as JSON."""

    cpu_seconds: float
    wall_seconds: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_mb: int


class RequestOptions(TypedDict, total=False):
    """The keys of a request that depend on the back end, and on whether the run is warm."""

    parent: bool
    """Start the command as a warm parent, and do not supervise it."""
    session: bool
    """Keep the sandbox open, with the command as its shell, and answer calls."""
    limit_forks: bool
    """Set `RLIMIT_NPROC`. Every request but a parent's must have this key."""
    needs_filter: bool
    """Fail if system calls cannot be filtered."""
    # Only the native back end sends the rest.
    user: int
    read_only: dict[str, str]
    """The host's path for each path in the sandbox."""
    hidden: list[str]
    """Folders within those to cover with an empty one."""
    links: dict[str, str]
    """The target of each symlink to make."""
    texts: dict[str, str]
    """The text of each file to write, such as `/etc/passwd`."""
    layers: dict[str, str]
    """The host's path of the lower layer, for each writable folder that has one."""


class SupervisorRequest(RequestOptions):
    """What the host asks a supervisor to run."""

    argv: list[str]
    """Empty if a warm parent's program goes on instead."""
    variables: dict[str, str]
    limits: LimitsMessage
    scratch: dict[str, int]
    """The size of each writable folder, in MB."""
    proxy: str | None
    """The path of the Unix socket that leads to the host's proxy."""
    files: list[tuple[str, int, int]]
    """The path, mode and size of each file that follows."""
    removed: list[str]
    """The files of a lower layer that this command lacks or replaces."""


class RunOutcome(TypedDict):
    """How a command ended, and what it used."""

    status: int
    exceeded: Cap | None
    cpu_seconds: float
    wall_seconds: float


class SupervisorReply(RunOutcome):
    """What a supervisor sends back."""

    sizes: list[tuple[str, int]]
    """The name and size of each file that follows. The first has an empty name, and is the command's output."""


class SessionCall(TypedDict, total=False):
    """What the host asks of a session. `Session` on the host describes each name."""

    name: Literal["run", "read", "write", "mark", "changes", "collect"]
    size: int
    """That of the command or the file's content, which follows."""
    seconds: float
    paths: list[str]
    most_bytes: int


class Cleanup(TypedDict):
    """What a session gave up, besides a command, to get back within a limit."""

    cap: Cap
    removed: list[str]
    """The first of the files that were removed."""
    ended_jobs: bool


class SessionReply(TypedDict, total=False):
    """A session's answer to a call."""

    size: int
    """That of the output or the files' contents, which follow."""
    error: str | None
    status: int
    exceeded: Cap | None
    cleanup: Cleanup | None
    disowned: bool
    changes: dict[str, int | None]
    files: list[tuple[str, int, int]]
    """The path, mode and size of each."""
