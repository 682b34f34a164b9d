"""Running a guest program on a tree, as a user who can read nothing of the checks."""

from __future__ import annotations

import json
import os
import resource
import shutil
import signal
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..runtime.programs import MODULES
from .files import USER_ID, TreeEntry, remove, write

VARIABLES = "/flywheel/variables.json"
_WORK, _OUT, _REQUEST = "/work", "/out", "/flywheel/request.json"
_MAIN = "import json, flywheel_guest.{0} as program; program.main(json.load(open('{1}')))"
_MOST_OUTPUT_BYTES = 64 << 20


@contextmanager
def set_aside(private: str) -> Iterator[None]:
    """The workspace, with its history, waits where only root can look."""
    os.makedirs(kept := os.path.join(private, "workspace"))
    _move(_WORK, kept)
    try:
        yield
    finally:
        os.chown(_WORK, 0, 0)
        _move(kept, _WORK)


def _move(source: str, target: str) -> None:
    for name in os.listdir(source):
        shutil.move(os.path.join(source, name), os.path.join(target, name))


def run(step: dict[str, Any], tree: dict[str, TreeEntry]) -> tuple[int | None, Any]:
    """The exit status, or None after a timeout, and what the program wrote."""
    os.makedirs(_OUT, exist_ok=True)
    os.chown(_OUT, USER_ID, USER_ID)
    with open(_REQUEST, "w") as file:
        json.dump(step["request"], file)
    os.chmod(_REQUEST, 0o644)
    try:
        write(tree, _WORK)
        status = _status(step)
        _end_processes()
        return status, _output(os.path.join(_OUT, step["output"]))
    finally:
        _end_processes()
        _sweep()


def _status(step: dict[str, Any]) -> int | None:
    def confine() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (step["cpu_seconds"], step["cpu_seconds"]))
        _step_down()

    # The folder goes first on the path, as it is when the guest is a script there, and the workspace does not.
    code = "import sys; sys.path[0] = '/flywheel'; " + _MAIN.format(MODULES[step["program"]], _REQUEST)
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [*step["python"], "-c", code]
    with open(VARIABLES) as file:
        variables = json.load(file)
    with suppress(subprocess.TimeoutExpired):
        options = {"cwd": _WORK, "env": variables, "timeout": step["wall_seconds"], "start_new_session": True}
        return int(subprocess.run(command, preexec_fn=confine, **options, **quiet).returncode)
    return None


def _step_down() -> None:
    os.setgroups([])
    os.setgid(USER_ID)
    os.setuid(USER_ID)


def _end_processes() -> None:
    """All of that user's in this container, at one stroke, so that none can fork away."""
    if (pid := os.fork()) == 0:
        try:
            _step_down()
            os.kill(-1, signal.SIGKILL)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


def _output(path: str) -> Any:
    with suppress(OSError, ValueError, RecursionError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file:
                return json.loads(file.read(_MOST_OUTPUT_BYTES))
    return None


def _sweep() -> None:
    """Nothing that one run wrote is there for the next."""
    for folder in (_WORK, _OUT, "/tmp", "/var/tmp", "/dev/shm"):
        for path in [os.path.join(folder, name) for name in os.listdir(folder)] if os.path.isdir(folder) else []:
            if folder in (_WORK, _OUT) or os.lstat(path).st_uid == USER_ID:
                remove(path)
