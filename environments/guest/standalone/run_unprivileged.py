"""Running a guest program on a tree, as a user who can read nothing of the checks."""

from __future__ import annotations

import json
import os
import resource
import shutil
import signal
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ..runtime.programs import MODULES
from .files import USER_ID, TreeEntry, remove, write_tree
from .messages import ProgramRun

VARIABLES_FILE = "/flywheel/variables.json"
"""Where an image keeps the environment variables of the checks."""
WORKSPACE = "/work"
_OUT = "/out"
_REQUEST_FILE = "/flywheel/request.json"
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
# The guest's folder takes the workspace's place at the head of the path, as it does when the guest is a script there.
_LAUNCHER = (
    "import sys; sys.path[0] = '/flywheel'; "
    "import json, flywheel_guest.{module} as program; program.main(json.load(open('{request}')))"
)
_MAX_REPLY_BYTES = 64 << 20


@contextmanager
def workspace_hidden() -> Iterator[None]:
    """Move the workspace's files, with their history, to where only root can look, and put them back afterwards."""
    with tempfile.TemporaryDirectory(dir="/flywheel") as private:
        _move_contents(WORKSPACE, private)
        try:
            yield
        finally:
            os.chown(WORKSPACE, 0, 0)
            _move_contents(private, WORKSPACE)


def _move_contents(source: str, target: str) -> None:
    for name in os.listdir(source):
        shutil.move(os.path.join(source, name), os.path.join(target, name))


def run_program(run: ProgramRun, tree: Mapping[str, TreeEntry]) -> tuple[int | None, Any]:
    """Write the tree into the empty workspace, run the program there, and remove all that it left.

    Return its exit status, or None after a timeout, and its reply, or None if it wrote no valid JSON.
    """
    os.makedirs(_OUT, exist_ok=True)
    os.chown(_OUT, USER_ID, USER_ID)
    with open(_REQUEST_FILE, "w") as file:
        json.dump(run["request"], file)
    os.chmod(_REQUEST_FILE, 0o644)
    try:
        write_tree(tree, WORKSPACE)
        status = _execute(run)
        _kill_users_processes()  # Before the reply is read, so that none can change it meanwhile.
        return status, _read_reply(os.path.join(_OUT, run["output"]))
    finally:
        _kill_users_processes()
        _remove_users_files()


def _execute(run: ProgramRun) -> int | None:
    """Run the program within its limits. Return its exit status, or None after a timeout."""

    def confine() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (run["cpu_seconds"], run["cpu_seconds"]))
        _drop_privileges()

    with open(VARIABLES_FILE) as file:
        variables = json.load(file)
    try:
        return subprocess.run(
            [*run["python"], "-c", _LAUNCHER.format(module=MODULES[run["program"]], request=_REQUEST_FILE)],
            cwd=WORKSPACE,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=run["wall_seconds"],
            start_new_session=True,
            preexec_fn=confine,
        ).returncode
    except subprocess.TimeoutExpired:
        return None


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


def _read_reply(path: str) -> Any:
    """Parse a regular file as JSON, or return None. Root must not follow a link that the program left."""
    with suppress(OSError, ValueError, RecursionError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file:
                return json.loads(file.read(_MAX_REPLY_BYTES))
    return None


def _remove_users_files() -> None:
    """Empty the workspace and `/out`, and remove the user's temporary files, so that no run sees another's."""
    for folder in filter(os.path.isdir, (WORKSPACE, _OUT, *_SHARED_FOLDERS)):
        for name in os.listdir(folder):
            path = os.path.join(folder, name)
            if folder not in _SHARED_FOLDERS or os.lstat(path).st_uid == USER_ID:
                remove(path)
