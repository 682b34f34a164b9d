"""Runs inside a warm parent, and turns a copy of it into a fresh sandbox for each command.

The parent is sandboxed like any command, and never reads a request, so that no run can find another's in memory.
It runs on the sandbox's interpreter, so it imports only the standard library and its neighbours.
"""

from __future__ import annotations

import _socket
import ctypes
import gc
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from . import namespaces, supervisor
from .supervisor import BASE, LAYERED, READY

_SYS_CLONE = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120}
_LAYERS, _SIGNALS = "/tmp/layers", signal.valid_signals()


def connect() -> Callable[[], None]:
    """Take the host's streams, before what the parent loads can use them. Returns what to call once it has loaded."""
    host, reply = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return lambda: _serve(host, reply)


def _serve(host: int, reply: int) -> None:
    """Returns once for each command: in its own process, in `/work`, with its files in place."""
    _refuse_shared_state()
    sys.stdout.flush()
    gc.collect()
    gc.freeze()  # Or each child would copy the whole heap when it collects.
    forks = os.path.isdir(BASE)
    os.write(reply, READY)
    if forks:
        host = reply = _fork_for_each(host)
    # What the parent loaded may handle signals, and through those a command could reach its supervisor.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        _keep_only(host, reply)
        stdin = open(0, "rb", closefd=False)  # noqa: SIM115
        request = json.loads(stdin.readline())
        _enter(request) if forks else _empty(request["scratch"])
        supervisor.supervise(request, stdin)
    except supervisor.Resumed:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        _forget_folders()
        return
    except BaseException as error:
        os.write(1, f"{error}\n".encode())
    os._exit(0)


def _refuse_shared_state() -> None:
    """A thread would be missing from the copies, and shared memory would carry state between them."""
    with open("/proc/self/maps") as maps:
        shared = any(line.split()[1] in ("rw-s", "rwxs") for line in maps)
    processes = [name for name in os.listdir("/proc") if name.isdigit()]
    if shared or len(os.listdir("/proc/self/task")) > 1 or len(processes) > 1:
        raise RuntimeError("what was loaded has started a thread or a process, or shares memory")


def _fork_for_each(host: int) -> int:
    """The host sends a connection for each command. Returns it, in process 1 of new namespaces."""
    control, number = _socket.socket(fileno=host), _SYS_CLONE[os.uname().machine]
    python, system_call = ctypes.pythonapi, ctypes.PyDLL(None).syscall
    while True:
        _, attached, _, _ = control.recvmsg(1, _socket.CMSG_LEN(4))
        if not attached:
            _reap(0)
            os._exit(0)
        connection = int.from_bytes(attached[0][2], sys.byteorder)
        # `fork` and then `unshare` would need a second copy of this large process to become process 1.
        python.PyOS_BeforeFork()
        if system_call(*map(ctypes.c_long, (number, namespaces.NAMESPACES | signal.SIGCHLD, 0, 0, 0, 0))) == 0:
            python.PyOS_AfterFork_Child()
            control.detach()
            return connection
        python.PyOS_AfterFork_Parent()
        os.close(connection)
        _reap(os.WNOHANG)


def _reap(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _keep_only(incoming: int, outgoing: int) -> None:
    """Other descriptors stay valid for the objects that hold them, but no longer lead to anything shared."""
    os.dup2(incoming, 0)
    os.dup2(outgoing, 1)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 1 and descriptor != null:
            os.dup2(null, descriptor, inheritable=descriptor == 2)


def _enter(request: dict[str, Any]) -> None:
    """The parent's read-only root stays. Every writable folder is covered, and cannot be uncovered."""
    user, sizes = request["user"], request["scratch"]
    namespaces.write("/proc/self/setgroups", "deny")
    for name in ("uid_map", "gid_map"):
        namespaces.write(f"/proc/self/{name}", f"{user} {user} 1")
    namespaces.raise_loopback()
    for path in LAYERED:
        layer = _LAYERS + path
        namespaces.scratch(layer, sizes[path], user)
        for name in ("upper", "staging"):
            os.mkdir(f"{layer}/{name}")
        folders = f"lowerdir={BASE}{path},upperdir={layer}/upper,workdir={layer}/staging"
        namespaces.mount("overlay", path, "overlay", namespaces.NO_DEVICES, f"{folders},userxattr")
    for path, megabytes in sizes.items():
        if path not in LAYERED:
            namespaces.scratch(path, megabytes, user)
    namespaces.own_processes("")
    os.chdir("/")
    namespaces.drop_privileges(user, is_root=False)
    for path in request["removed"]:
        os.unlink(path)
    for path in set(request["removed"]).difference(path for path, _, _ in request["files"]):
        with suppress(OSError):  # A folder that is left empty could be imported.
            os.removedirs(os.path.dirname(path))


def _empty(folders: Iterable[str]) -> None:
    """A parent that serves one command has the sandbox to itself, and only needs to clear its own files away."""
    import shutil

    for entry in [entry for folder in folders for entry in os.scandir(folder)]:
        shutil.rmtree(entry.path) if entry.is_dir(follow_symlinks=False) else os.unlink(entry.path)


def _forget_folders() -> None:
    """The import system remembers what the parent's writable folders held."""
    for path in [path for path in sys.path_importer_cache if path.startswith((*LAYERED, "/tmp"))]:
        del sys.path_importer_cache[path]
