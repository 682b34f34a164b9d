"""The sandbox inside an exported image: the container itself, and a user who can read nothing of the checks."""

import ctypes
import math
import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, Self

from swe_flywheel.environments.builds.guest_files import ENV
from swe_flywheel.environments.files.trees import subtree, write_tree
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.inside.messages import Cap
from swe_flywheel.infra.sandbox.protocol import OUT, TOOLS, USER_ID, WORK, Command, Result
from swe_flywheel.infra.sandbox.wire import FIXED_VARIABLES

_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/run/lock", "/dev/shm", "/dev/mqueue")
"""Those that anyone may write to in a container of Debian or its like."""
_MAX_REPLY_BYTES = 64 << 20
_PR_SET_NO_NEW_PRIVS = 38


class ContainerSandbox:
    """A `Sandbox` that runs commands one at a time in this container, and removes all that each one leaves.

    The caller must be root, and `/work` must be empty. Only time is limited here: the rest is up to the container.
    The arguments are those of the sandbox in which the image's environment was built.
    """

    name = "container"
    python = "python3"

    def __init__(self, runtime: str, version: str, variables: Mapping[str, str]) -> None:
        self.runtime = runtime
        self.version = version
        self.variables = variables
        self._lock = threading.Lock()

    def versions(self) -> list[str]:
        """List the image's only version of Python."""
        return [self.version]

    def variant(self, python: str | None, image: str | None = None, dockerfile: str | None = None) -> Self:
        """Return this sandbox, whose image was made from the recipe."""
        return self

    def run(self, command: Command) -> Result:
        """Write the command's files, and run it as the unprivileged user."""
        if ENV in command.extra_scratch:  # It is a build.
            raise SandboxError("the files in /env have changed, and an image cannot build them again")
        with self._lock, _files_in_place(command):
            began, cpu_before = time.monotonic(), _cpu_seconds_of_children()
            status = _execute(command)
            cpu_seconds, wall_seconds = _cpu_seconds_of_children() - cpu_before, time.monotonic() - began
            exceeded: Cap | None = None
            if status == -signal.SIGXCPU or cpu_seconds > command.limits.cpu_seconds:
                exceeded = "cpu"
            elif wall_seconds > command.limits.wall_seconds:
                exceeded = "wall"
            return Result(status, exceeded, b"", {} if exceeded else _read_replies(), cpu_seconds, wall_seconds)

    def start_session(self, shell: Command) -> NoReturn:
        """Refuse, since an image only grades."""
        raise SandboxError("an exported verifier has no workspaces")


@contextmanager
def workspace_hidden(private: Path) -> Iterator[None]:
    """Move the workspace's files, with their history, into a new folder, and put them back afterwards."""
    private.mkdir(mode=0o700)
    _move_contents(Path(WORK), private)
    try:
        yield
    finally:
        os.chown(WORK, 0, 0)
        _move_contents(private, Path(WORK))


def _move_contents(source: Path, target: Path) -> None:
    for path in list(source.iterdir()):
        shutil.move(path, target / path.name)


@contextmanager
def _files_in_place(command: Command) -> Iterator[None]:
    """Write a command's files. Afterwards remove them and all that it wrote, so that no run sees another's."""
    tools = subtree(command.files, TOOLS)
    try:
        write_tree(tools, Path(TOOLS))
        write_tree(subtree(command.files, WORK), Path(WORK))
        os.makedirs(OUT, exist_ok=True)
        for folder, subfolders, names in os.walk(WORK):
            for name in [*subfolders, *names]:
                os.lchown(os.path.join(folder, name), USER_ID, USER_ID)
        for folder in (WORK, OUT):
            os.chown(folder, USER_ID, USER_ID)
            os.chmod(folder, 0o755)
        yield
    finally:
        left = [*Path(WORK).iterdir(), *Path(OUT).glob("*"), *{Path(TOOLS, path.partition("/")[0]) for path in tools}]
        shared = (path for folder in _SHARED_FOLDERS for path in Path(folder).glob("*"))
        left += [path for path in shared if path.lstat().st_uid == USER_ID]
        # `shutil.rmtree` gives up on a folder that is nested deeply enough.
        subprocess.run(["/bin/rm", "-rf", "--", *map(str, left)], check=True)


def _execute(command: Command) -> int:
    """Run the command until it ends or its time is up, kill all that it started, and return its status."""
    cpu_seconds = math.ceil(command.limits.cpu_seconds)
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, *4 * [ctypes.c_ulong]]

    def confine() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _drop_privileges()
        if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0):  # Or a set-user-id program of the image could raise them again.
            raise OSError("no_new_privs cannot be set")

    try:
        return subprocess.run(
            command.argv,
            cwd=WORK,
            env=FIXED_VARIABLES | dict(command.variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=command.limits.wall_seconds,
            start_new_session=True,
            preexec_fn=confine,
        ).returncode
    except subprocess.TimeoutExpired:
        return -signal.SIGKILL
    finally:
        _kill_users_processes()  # Before a reply is read, so that none can change it meanwhile.


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _drop_privileges() -> None:
    os.setgroups([])
    os.setgid(USER_ID)
    os.setuid(USER_ID)


def _kill_users_processes() -> None:
    """Kill all of the unprivileged user's processes in this container with one signal, so that none can fork away."""
    child = os.fork()
    if child == 0:
        try:
            _drop_privileges()
            os.kill(-1, signal.SIGKILL)
        finally:
            os._exit(0)
    os.waitpid(child, 0)


def _read_replies() -> dict[str, bytes]:
    """Read the regular files in `/out`, up to a limit in all. Root must not follow a link that the command left."""
    replies = {}
    room = _MAX_REPLY_BYTES
    for entry in os.scandir(OUT):
        if entry.is_file(follow_symlinks=False) and entry.stat().st_size <= room:
            replies[entry.name] = Path(entry.path).read_bytes()
            room -= len(replies[entry.name])
    return replies
