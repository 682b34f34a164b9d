"""Process 1 of every sandbox: unpacks the files, runs the command, enforces the caps and reports.

It runs on the sandbox's interpreter, so it imports only the standard library and its neighbours. A message,
in either direction, is one line of JSON followed by the bytes of the files that it lists.
"""

from __future__ import annotations

import ctypes
import json
import os
import resource
import select
import signal
import stat
import sys
import time

from . import seccomp, usage

TYPE_CHECKING = False  # Importing `typing` would add a third to the start-up time.
if TYPE_CHECKING:
    from typing import Any, BinaryIO

MODULES = ("seccomp", "usage", "supervisor", "namespaces", "forkserver")
"""Those of this package that run in a sandbox, each after the ones that it imports."""
STARTED = b"started\n"
READY = b"ready\n"
"""What a warm parent says when it can take commands."""
BASE, LAYERED = "/tmp/base", ("/work", "/flywheel")
"""A parent that forks has under `BASE` what most of its commands have in the `LAYERED` folders."""
PROXY_PORT = 3128
_MB = 1 << 20
_KEPT_OUTPUT = 64 << 10
_POLL_SECONDS = 0.05
_MOST_DESCRIPTORS = 65536
_PR_SET_DUMPABLE = 4
_libc = ctypes.CDLL(None)


class Resumed(BaseException):
    """Raised in the command's process when it has no program to start, since a warm parent's goes on."""


def supervise(request: dict[str, Any], stdin: BinaryIO) -> None:
    if request.get("parent"):
        _become_parent(request, stdin)
    # The command has our user id. This keeps it out of our memory and descriptors, and the kernel
    # drops its signals to process 1 as long as we handle none.
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    _unpack(request["files"], stdin)
    if request["proxy"]:
        _fork_relay(request["proxy"])
    listener = seccomp.confine(request.get("needs_filter", False))
    os.write(1, STARTED)
    reply, output = _watch(request, [] if listener is None else [listener])
    files = {} if reply["exceeded"] else _collect("/out", request["limits"]["disk_mb"] * _MB)
    reply["sizes"] = [["", len(output)], *([name, len(data)] for name, data in files.items())]
    with open(1, "wb", closefd=False) as stdout:
        stdout.writelines([json.dumps(reply).encode(), b"\n", output, *files.values()])


def _become_parent(request: dict[str, Any], stdin: BinaryIO) -> None:
    """In a new program, whose memory never held the files."""
    os.umask(0o022)
    _unpack(request["files"], stdin)
    os.chdir("/work")
    # Nothing polls a parent. Its copies' supervisors inherit this limit, and also hold what they send back.
    _set_limits({resource.RLIMIT_DATA: _data_limit(request) + request["limits"]["disk_mb"] * _MB})
    seccomp.confine(request.get("needs_filter", False), parent=True)
    os.execvpe(request["argv"][0], request["argv"], request["variables"])


def _data_limit(request: dict[str, Any]) -> int:
    return int(2 * request["limits"]["memory_mb"] + 1024) * _MB


def _set_limits(limits: dict[int, int]) -> None:
    for kind, value in limits.items():
        hard = resource.getrlimit(kind)[1]
        if hard == resource.RLIM_INFINITY or value < hard:
            resource.setrlimit(kind, (value, value))


def _unpack(files: list[tuple[str, int, int]], stdin: BinaryIO) -> None:
    links = []
    for path, mode, size in files:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        data = stdin.read(size)
        if stat.S_ISLNK(mode):
            links.append((data, path))
            continue
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
            file.write(data)
    for target, path in links:
        os.symlink(target, path)


def _spawn(request: dict[str, Any], ours: list[int], output: int) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for descriptor in ours:
            os.close(descriptor)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        limits = request["limits"]
        # Polling names the cap that was passed. These stop what could do harm between two polls.
        backstops = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_DATA: _data_limit(request),
            resource.RLIMIT_FSIZE: limits["disk_mb"] * _MB,
            resource.RLIMIT_NOFILE: _MOST_DESCRIPTORS,  # It also bounds those in flight, which cannot be counted.
        }
        if request["limit_forks"]:
            backstops[resource.RLIMIT_NPROC] = limits["processes"] + 8
        _set_limits(backstops)
        os.chdir("/work")
        if not request["argv"]:
            _resume(output)
        os.execvpe(request["argv"][0], request["argv"], request["variables"])
    except OSError as error:
        os.write(2, f"cannot run {(request['argv'] or ['the command'])[0]}: {error}\n".encode())
    os._exit(127)


def _resume(output: int) -> None:
    """Undo what starting a new interpreter would."""
    os.close(output)
    _libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    raise Resumed


def _watch(request: dict[str, Any], listeners: list[int]) -> tuple[dict[str, Any], bytes]:
    reader, writer = os.pipe()
    began = time.monotonic()
    pid = _spawn(request, [reader, *listeners], writer)
    os.close(writer)
    watched, output, printed = [0, reader, *listeners], b"", 0
    meter = usage.UsageMeter()
    status, exceeded, polled = None, None, began
    while status is None and not exceeded:
        # Once the pipe has closed, the exit is usually a moment away.
        ready = select.select(watched, [], [], _POLL_SECONDS if reader in watched else 0.002)[0]
        if 0 in ready:
            os._exit(1)  # The host has gone. The kernel ends the whole namespace with us.
        for listener in set(listeners).intersection(ready):
            seccomp.serve_memfd(listener, usage.MEMORY_FILES)
        if reader in ready:
            chunk = os.read(reader, _KEPT_OUTPUT)
            output, printed = (output + chunk)[-_KEPT_OUTPUT:], printed + len(chunk)
            if not chunk:
                watched.remove(reader)
        status = _reap(pid)
        if status is not None or time.monotonic() - polled >= _POLL_SECONDS:
            polled = time.monotonic()
            exceeded = _exceeded(request, meter, polled - began, printed)
    _kill_all()
    meter.poll()
    output = (output + os.read(reader, _KEPT_OUTPUT))[-_KEPT_OUTPUT:]
    return {
        "status": -signal.SIGKILL if status is None else status,
        "exceeded": exceeded,
        "cpu_seconds": meter.cpu_seconds,
        "wall_seconds": time.monotonic() - began,
    }, output


def _reap(command: int) -> int | None:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == command:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if pid == 0:
            return None


def _kill_all() -> None:
    try:
        while True:
            os.kill(-1, signal.SIGKILL)
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        pass


def _exceeded(request: dict[str, Any], meter: usage.UsageMeter, wall: float, printed: int) -> str | None:
    limits = request["limits"]
    meter.poll()
    written = sum(usage.stored_bytes(folder) for folder in request["scratch"] if folder != usage.MEMORY_FILES)
    over = {
        "processes": meter.threads > limits["processes"],
        "memory": meter.holds_more_than(limits["memory_mb"] * _MB),
        "disk": written >= limits["disk_mb"] * _MB,
        "output": printed > limits["output_mb"] * _MB,
        "cpu": meter.cpu_seconds > limits["cpu_seconds"],
        "wall": wall > limits["wall_seconds"],
    }
    return next((cap for cap, passed in over.items() if passed), None)


def _collect(folder: str, budget: int) -> dict[str, bytes]:
    """Regular files only. Sparse files and hard links are larger than the disk, hence the budget."""
    files = {}
    for entry in os.scandir(folder) if os.access(folder, os.R_OK | os.X_OK) else ():
        readable = entry.is_file(follow_symlinks=False) and os.access(entry.path, os.R_OK)
        if readable and entry.stat().st_size <= budget:
            with open(entry.path, "rb") as file:
                files[entry.name] = file.read()
            budget -= len(files[entry.name])
    return files


def _fork_relay(proxy: str) -> None:
    """Offer the host's proxy, a Unix socket, on the sandbox's own loopback."""
    import socket
    import threading

    def pump(source: socket.socket, sink: socket.socket) -> None:
        try:
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    with socket.create_server(("127.0.0.1", PROXY_PORT)) as listener:
        if os.fork():
            return
        try:
            while True:
                inner, outer = listener.accept()[0], socket.socket(socket.AF_UNIX)
                outer.connect(proxy)
                for ends in ((inner, outer), (outer, inner)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()
        finally:
            os._exit(1)


def main() -> None:
    supervise(json.loads(sys.stdin.buffer.readline()), sys.stdin.buffer)
