"""Process 1 of every sandbox: it unpacks the files, runs the command, enforces the limits and reports.

It runs on the sandbox's interpreter, so it imports only the standard library and its neighbours. `messages.py`
describes its request and its reply.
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
    from typing import BinaryIO

    from .messages import Cap, RunOutcome, SupervisorReply, SupervisorRequest

MODULES = ("seccomp", "usage", "supervisor", "namespaces", "forkserver")
"""The modules of this package that are shipped to a sandbox, each after the ones that it imports."""
SESSION_MODULES = ("seccomp", "usage", "supervisor", "processes", "files", "shell", "session")
"""The same, for a sandbox that stays open."""
STARTED = b"started\n"
"""What a supervisor says just before it starts the command."""
READY = b"ready\n"
"""What a warm parent says when it can take commands."""
LAYERED_FOLDERS = ("/work", "/flywheel")
LOWER_LAYER = "/tmp/base"
"""Where a parent that forks keeps the files that most of its commands have in the `LAYERED_FOLDERS`."""
PROXY_PORT = 3128
MB = 1 << 20
KEPT_OUTPUT = 64 << 10
POLL_SECONDS = 0.05
_MOST_DESCRIPTORS = 65536
_PR_SET_DUMPABLE = 4
_libc = ctypes.CDLL(None)


class Resumed(BaseException):
    """Raised in the command's process, in place of starting a program, so that a warm parent's code goes on."""


def supervise(request: SupervisorRequest, stdin: BinaryIO) -> None:
    """Run a request's command, and write the reply to standard output. Its files are read from `stdin`.

    A request for a warm parent does not return: this process becomes the parent.
    """
    if request.get("parent"):
        _become_parent(request, stdin)
    listeners = settle(request, stdin)
    os.write(1, STARTED)
    outcome, output = _run_and_watch(request, listeners)
    files = {} if outcome["exceeded"] else _collect_files("/out", request["limits"]["disk_mb"] * MB)
    sizes = [("", len(output)), *((name, len(data)) for name, data in files.items())]
    reply: SupervisorReply = {**outcome, "sizes": sizes}
    with open(1, "wb", closefd=False) as stdout:
        stdout.writelines([json.dumps(reply).encode(), b"\n", output, *files.values()])


def settle(request: SupervisorRequest, stdin: BinaryIO) -> list[int]:
    """Shield this process, unpack the files and filter the system calls.

    Return the descriptor on which the filter passes on calls for memory, if there is one.
    """
    # The command has our user id. This keeps it out of our memory and descriptors, and the kernel
    # drops its signals to process 1 as long as we handle none.
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    _remove(request["removed"])
    _unpack(request["files"], stdin)
    if request["proxy"]:
        _fork_relay(request["proxy"])
    listener = seccomp.confine(request.get("needs_filter", False))
    return [] if listener is None else [listener]


def _become_parent(request: SupervisorRequest, stdin: BinaryIO) -> None:
    """Unpack the parent's files and replace this process with it, so that its memory never held those files."""
    os.umask(0o022)
    _unpack(request["files"], stdin)
    os.chdir("/work")
    # Nothing polls a parent. Its copies' supervisors inherit this limit, and also hold what they send back.
    _set_limits({resource.RLIMIT_DATA: _data_limit(request) + request["limits"]["disk_mb"] * MB})
    seccomp.confine(request.get("needs_filter", False), parent=True)
    os.execvpe(request["argv"][0], request["argv"], request["variables"])


def _data_limit(request: SupervisorRequest) -> int:
    """Return a process's `RLIMIT_DATA` in bytes. It is well above the memory limit, which polling enforces."""
    return int(2 * request["limits"]["memory_mb"] + 1024) * MB


def _set_limits(limits: dict[int, int]) -> None:
    """Set resource limits, except where the hard limit is already as low."""
    for kind, value in limits.items():
        hard = resource.getrlimit(kind)[1]
        if hard == resource.RLIM_INFINITY or value < hard:
            resource.setrlimit(kind, (value, value))


def _remove(paths: list[str]) -> None:
    """Remove files of a lower layer, and the folders that they leave empty, since those could be imported."""
    for path in paths:
        os.unlink(path)
    for folder in sorted({os.path.dirname(path) for path in paths}, reverse=True):
        try:
            os.removedirs(folder)
        except OSError:
            continue


def _unpack(files: list[tuple[str, int, int]], stdin: BinaryIO) -> None:
    """Write the request's files. Symlinks come last, so that no file is written through one."""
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


def spawn(request: SupervisorRequest, to_close: list[int], streams: dict[int, int]) -> int:
    """Fork the command, and return its process id. `streams` has the descriptor of ours for each of its own."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for descriptor in to_close:
            os.close(descriptor)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        for target, source in streams.items():
            os.dup2(source, target)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        limits = request["limits"]
        # Polling names the limit that was exceeded. These stop what could do harm between two polls.
        backstops = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_DATA: _data_limit(request),
            resource.RLIMIT_FSIZE: limits["disk_mb"] * MB,
            resource.RLIMIT_NOFILE: _MOST_DESCRIPTORS,  # It also bounds those in flight, which cannot be counted.
        }
        if request["limit_forks"]:
            backstops[resource.RLIMIT_NPROC] = limits["processes"] + 8
        _set_limits(backstops)
        os.chdir("/work")
        if not request["argv"]:
            _resume(streams[1])
        os.execvpe(request["argv"][0], request["argv"], request["variables"])
    except OSError as error:
        os.write(2, f"cannot run {(request['argv'] or ['the command'])[0]}: {error}\n".encode())
    os._exit(127)


def _resume(output: int) -> None:
    """Put this process in the state of a newly started interpreter, and raise `Resumed`."""
    os.close(output)
    _libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    raise Resumed


def _run_and_watch(request: SupervisorRequest, listeners: list[int]) -> tuple[RunOutcome, bytes]:
    """Run the command until it ends or exceeds a limit. Return the outcome, and the end of its output."""
    reader, writer = os.pipe()
    began = time.monotonic()
    pid = spawn(request, [reader, *listeners], {1: writer, 2: writer})
    os.close(writer)
    watched = [0, reader, *listeners]
    output = b""
    printed = 0
    meter = usage.UsageMeter()
    status = exceeded = None
    polled = began
    while status is None and not exceeded:
        # Once the pipe has closed, the exit is usually a moment away.
        ready = select.select(watched, [], [], POLL_SECONDS if reader in watched else 0.002)[0]
        if 0 in ready:
            os._exit(1)  # The host has gone. The kernel ends the whole namespace with us.
        for listener in set(listeners).intersection(ready):
            seccomp.serve_call(listener, usage.MEMORY_FILES, meter.expect_mapping)
        if reader in ready:
            chunk = os.read(reader, KEPT_OUTPUT)
            output = (output + chunk)[-KEPT_OUTPUT:]
            printed += len(chunk)
            if not chunk:
                watched.remove(reader)
        status = reap(pid)
        if status is not None or time.monotonic() - polled >= POLL_SECONDS:
            polled = time.monotonic()
            exceeded = exceeded_limit(request, meter, polled - began, printed)
    kill_all()
    meter.poll()
    output = (output + os.read(reader, KEPT_OUTPUT))[-KEPT_OUTPUT:]
    outcome: RunOutcome = {
        "status": -signal.SIGKILL if status is None else status,
        "exceeded": exceeded,
        "cpu_seconds": meter.cpu_seconds,
        "wall_seconds": time.monotonic() - began,
    }
    return outcome, output


def reap(command_pid: int) -> int | None:
    """Reap the children that have ended. Return the command's status if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid and pid == command_pid:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if pid == 0:
            return None


def kill_all() -> None:
    """Kill and reap every other process."""
    try:
        while True:
            os.kill(-1, signal.SIGKILL)
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        pass


def exceeded_limit(
    request: SupervisorRequest, meter: usage.UsageMeter, wall: float, printed: int, cpu_before: float = 0
) -> Cap | None:
    """Measure what the command uses, and return the first limit that it exceeds. `cpu_before` is not its own."""
    limits = request["limits"]
    meter.poll()
    written = sum(usage.stored_bytes(folder) for folder in request["scratch"] if folder != usage.MEMORY_FILES)
    over: dict[Cap, bool] = {
        "processes": meter.threads > limits["processes"],
        "memory": meter.holds_more_than(limits["memory_mb"] * MB),
        "disk": written >= limits["disk_mb"] * MB,
        "output": printed > limits["output_mb"] * MB,
        "cpu": meter.cpu_seconds - cpu_before > limits["cpu_seconds"],
        "wall": wall > limits["wall_seconds"],
    }
    return next((cap for cap, is_over in over.items() if is_over), None)


def _collect_files(folder: str, budget: int) -> dict[str, bytes]:
    """Read a folder's regular files, up to `budget` bytes, since sparse files and hard links can exceed the disk."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return {}
    files = {}
    for entry in os.scandir(folder):
        readable = entry.is_file(follow_symlinks=False) and os.access(entry.path, os.R_OK)
        if readable and entry.stat().st_size <= budget:
            with open(entry.path, "rb") as file:
                files[entry.name] = file.read()
            budget -= len(files[entry.name])
    return files


def _fork_relay(proxy: str) -> None:
    """Fork a process that offers the host's proxy, a Unix socket, on the sandbox's own loopback."""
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
                inner, _ = listener.accept()
                outer = socket.socket(socket.AF_UNIX)
                outer.connect(proxy)
                for ends in ((inner, outer), (outer, inner)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()
        finally:
            os._exit(1)


def main() -> None:
    """Read a request from standard input and serve it. This is the entry point in a container."""
    supervise(json.loads(sys.stdin.buffer.readline()), sys.stdin.buffer)
