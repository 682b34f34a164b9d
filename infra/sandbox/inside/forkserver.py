"""The fork server: it runs inside a warm parent, and turns a copy of it into a fresh sandbox for each command.

The parent is sandboxed like any command, and never reads a request, so that no run can find another's in memory.
In a container, which cannot make namespaces, the parent does not fork and serves one command itself.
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
from typing import TYPE_CHECKING

from . import namespaces, supervisor
from .supervisor import LAYERED_FOLDERS, LOWER_LAYER, READY

if TYPE_CHECKING:
    from .messages import SupervisorRequest

_SYS_CLONE = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120}
_UPPER_LAYERS = "/tmp/layers"
_ALL_SIGNALS = signal.valid_signals()


def connect() -> Callable[[], None]:
    """Set the host's streams aside, so that what the parent loads cannot use them.

    Return the function that serves commands, to be called once loading is done.
    """
    host = os.dup(0)
    reply = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return lambda: _serve(host, reply)


def _serve(host: int, reply: int) -> None:
    """Serve commands. This returns once for each: in that command's process, in `/work`, with its files in place."""
    _refuse_shared_state()
    sys.stdout.flush()
    gc.collect()
    gc.freeze()  # Or each child would copy the whole heap when it collects.
    forks = os.path.isdir(LOWER_LAYER)
    os.write(reply, READY)
    if forks:
        host = reply = _fork_for_each_command(host)
    # What the parent loaded may handle signals, and through those a command could reach its supervisor.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
    try:
        _keep_only_descriptors(host, reply)
        stdin = open(0, "rb", closefd=False)  # noqa: SIM115
        request: SupervisorRequest = json.loads(stdin.readline())
        if forks:
            _set_up_copy(request)
        else:
            _empty_folders(request["scratch"])
        supervisor.supervise(request, stdin)
    except supervisor.Resumed:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        _clear_import_caches()
        return
    except BaseException as error:
        os.write(1, f"{error}\n".encode())
    os._exit(0)


def _refuse_shared_state() -> None:
    """Raise if loading left a thread, which copies would lack, or a process or memory that they would share."""
    with open("/proc/self/maps") as maps:
        shared = any(line.split()[1] in ("rw-s", "rwxs") for line in maps)
    processes = [name for name in os.listdir("/proc") if name.isdigit()]
    if shared or len(os.listdir("/proc/self/task")) > 1 or len(processes) > 1:
        raise RuntimeError("what was loaded has started a thread or a process, or shares memory")


def _fork_for_each_command(host: int) -> int:
    """Clone this process for each connection that the host sends, until the host closes the control socket.

    Only the clones return, each with its connection, as process 1 of new namespaces.
    """
    control = _socket.socket(fileno=host)
    clone = _SYS_CLONE[os.uname().machine]
    python = ctypes.pythonapi
    system_call = ctypes.PyDLL(None).syscall
    while True:
        _, attached, _, _ = control.recvmsg(1, _socket.CMSG_LEN(4))
        if not attached:
            _reap(0)
            os._exit(0)
        connection = int.from_bytes(attached[0][2], sys.byteorder)
        # `fork` and then `unshare` would need a second copy of this large process to become process 1.
        python.PyOS_BeforeFork()
        if system_call(*map(ctypes.c_long, (clone, namespaces.NAMESPACES | signal.SIGCHLD, 0, 0, 0, 0))) == 0:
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


def _keep_only_descriptors(incoming: int, outgoing: int) -> None:
    """Make these two standard input and output, and point every other descriptor at `/dev/null`.

    The others stay valid for the objects that hold them, but no longer lead to anything shared.
    """
    os.dup2(incoming, 0)
    os.dup2(outgoing, 1)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 1 and descriptor != null:
            os.dup2(null, descriptor, inheritable=descriptor == 2)


def _set_up_copy(request: SupervisorRequest) -> None:
    """Turn a clone into a fresh sandbox: cover each writable folder for good, and drop privileges.

    The parent's read-only root stays. The layered folders show the lower layer.
    """
    user = request["user"]
    sizes = request["scratch"]
    namespaces.write_file("/proc/self/setgroups", "deny")
    for name in ("uid_map", "gid_map"):
        namespaces.write_file(f"/proc/self/{name}", f"{user} {user} 1")
    namespaces.enable_loopback()
    for path in LAYERED_FOLDERS:
        namespaces.mount_overlay(path, LOWER_LAYER + path, _UPPER_LAYERS + path, sizes[path], user)
    for path, megabytes in sizes.items():
        if path not in LAYERED_FOLDERS:
            namespaces.mount_scratch(path, megabytes, user)
    namespaces.mount_proc("")
    os.chdir("/")
    namespaces.drop_privileges(user, is_root=False)


def _empty_folders(folders: Iterable[str]) -> None:
    """Delete the folders' contents. A parent that serves one command only needs to clear its own files away."""
    import shutil

    for entry in [entry for folder in folders for entry in os.scandir(folder)]:
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.path)
        else:
            os.unlink(entry.path)


def _clear_import_caches() -> None:
    """Make the import system forget what the parent's writable folders held."""
    for path in [path for path in sys.path_importer_cache if path.startswith((*LAYERED_FOLDERS, "/tmp"))]:
        del sys.path_importer_cache[path]
