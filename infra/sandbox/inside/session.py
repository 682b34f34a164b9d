"""Process 1 of a sandbox that stays open: it answers the host's calls, and keeps the processes within the limits.

No command can signal or read process 1, so none can end a session or lose its files. A limit costs as little as will
do: first the command, then large files if the disk is full, then the background jobs. If even that is not enough,
no more commands run, but the files can still be read.
"""

from __future__ import annotations

import json
import os
import select
import signal
import sys
import time
from contextlib import contextmanager, suppress

from . import files, processes, seccomp, supervisor, usage
from .shell import Shell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

    from .messages import Cap, Cleanup, SessionCall, SessionReply, SupervisorRequest

_ALONE_POLL_SECONDS = 1
"""For an idle shell with no jobs, since hundreds of sessions may wait at once."""
_INTERRUPT_SECONDS = 2
_MOST_NAMED_FILES = 100
_ROUNDS_OF_REMOVAL = 2
"""A disk may be out of both blocks and inodes."""
_FULLEST_SHARE = 0.9
_LARGE_SHARE = 0.01
"""Of the disk: what may stay on it when room is made, and the growth that makes a file large."""


class Session:
    """Serves calls until the host closes standard input."""

    def __init__(self, request: SupervisorRequest, stdin: BinaryIO) -> None:
        self._request = request
        self._stdin = stdin
        self._listeners = supervisor.settle(request, stdin)
        self._shell = Shell(request, self._listeners)
        self._meter = usage.UsageMeter()
        self._marked = files.Snapshot([])
        self._services: set[int] = set()
        self._jobs: set[int] = set()
        """The processes, besides the shell, that were there before the last command."""
        self._began = time.time()
        self._output = b""
        self._printed = 0
        self._cpu_before = 0.0
        self._cleanup: Cleanup | None = None
        self._spent: Cap | None = None

    def serve(self) -> None:
        """Answer each call in turn."""
        os.write(1, supervisor.STARTED)
        while True:
            with self._outliving_faults():
                self._idle()
            call: SessionCall = json.loads(self._stdin.readline() or os._exit(0))
            data = self._stdin.read(call["size"])
            answer: tuple[SessionReply, bytes] = {"error": "the session has failed"}, b""
            with self._outliving_faults():
                try:
                    answer = self._answer(call, data)
                except OSError as error:
                    answer = {"error": error.strerror}, b""
            reply, data = answer
            with open(1, "wb", closefd=False) as stdout:
                stdout.writelines([json.dumps({**reply, "size": len(data)}).encode(), b"\n", data])

    @contextmanager
    def _outliving_faults(self) -> Iterator[None]:
        """Run no more commands if the block fails. A policy that could end its session would escape a reward of 0."""
        try:
            yield
        except Exception:
            self._spent = "lost"
            supervisor.kill_all()
            self._shell.pid = 0

    def _answer(self, call: SessionCall, data: bytes) -> tuple[SessionReply, bytes]:
        if call["name"] == "run":
            return self._run(data, call["seconds"])
        if call["name"] == "read":
            return {}, files.read(call["paths"][0], call["most_bytes"])
        if call["name"] == "write":
            files.write(call["paths"][0], data, self._folders())
            return {}, b""
        with processes.paused():
            if call["name"] == "mark":
                self._marked = files.Snapshot(self._folders())
                self._services = processes.living() - {self._shell.pid}
                return {}, b""
            if call["name"] == "changes":
                return {"changes": self._marked.changes()}, b""
            found = list(files.collect(call["paths"], call["most_bytes"]))
        listing = [(path, mode, len(content)) for path, mode, content in found]
        return {"files": listing}, b"".join(content for _, _, content in found)

    def _idle(self) -> None:
        """Keep the background jobs within the limits until the host calls."""
        polled = time.monotonic()
        while True:
            interval = supervisor.POLL_SECONDS if self._meter.threads > 1 else _ALONE_POLL_SECONDS
            if self._attend(interval):
                return
            if time.monotonic() - polled >= interval:
                polled = time.monotonic()
                if cap := self._exceeded():
                    self._clean_up(cap)

    def _run(self, command: bytes, seconds: float) -> tuple[SessionReply, bytes]:
        """Run a command. Its output begins with what background jobs have printed since the one before."""
        exceeded = self._spent
        if not exceeded:
            self._jobs = processes.living() - {self._shell.pid}
            self._began = time.time()
            self._count_afresh(seconds)
            self._shell.begin(command)
            exceeded = self._watch(seconds)
        status = self._shell.status
        if exceeded and not self._spent:
            self._stop_command()
            if cap := self._exceeded():
                self._clean_up(cap)
        self._read_output()
        reply: SessionReply = {
            "status": -signal.SIGKILL if status is None or self._spent else status,
            "exceeded": exceeded,
            "cleanup": self._cleanup,
            "disowned": not self._shell.pid and bool(processes.living() - self._services),
        }
        output, self._output, self._cleanup = self._output, b"", None
        return reply, output

    def _watch(self, seconds: float) -> Cap | None:
        """Wait until the command ends or exceeds a limit, and return that limit."""
        began = polled = time.monotonic()
        while True:
            if self._attend(supervisor.POLL_SECONDS):
                os._exit(1)  # The host has gone. The kernel ends the whole namespace with us.
            has_ended = self._shell.status is not None
            if has_ended or time.monotonic() - polled >= supervisor.POLL_SECONDS:
                polled = time.monotonic()
                if (cap := self._exceeded()) or has_ended:
                    return cap
                if polled - began > seconds:
                    return "wall"

    def _attend(self, seconds: float) -> bool:
        """Wait at most so long for something to happen, and deal with it. Say whether the host has written or gone."""
        shell = self._shell
        ready = select.select([0, shell.output, shell.statuses, *self._listeners], [], [], seconds)[0]
        for listener in set(self._listeners).intersection(ready):
            seccomp.serve_call(listener, usage.MEMORY_FILES, self._meter.expect_mapping)
        if shell.output in ready:
            self._read_output()
        if shell.statuses in ready:
            shell.read_status()
        shell.reap()
        return 0 in ready

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            chunk = os.read(self._shell.output, 1 << 20)
            self._output = (self._output + chunk)[-supervisor.KEPT_OUTPUT :]
            self._printed += len(chunk)

    def _exceeded(self) -> Cap | None:
        if self._spent:
            return None
        self._shell.reap()
        return supervisor.exceeded_limit(self._request, self._meter, 0, self._printed, self._cpu_before)

    def _count_afresh(self, free_seconds: float = 0) -> None:
        """Count output from now on, and CPU time from after `free_seconds` more."""
        self._printed, self._cpu_before = 0, self._meter.cpu_seconds + free_seconds

    def _stop_command(self) -> None:
        """Kill what the command has started. The shell goes too, unless it comes back when asked."""
        shell = self._shell
        with processes.paused():
            processes.kill_others(self._jobs, shell.pid)
            if shell.status is None:
                shell.interrupt()
        deadline = time.monotonic() + _INTERRUPT_SECONDS
        while shell.status is None and time.monotonic() < deadline:
            if self._attend(supervisor.POLL_SECONDS):
                os._exit(1)
            if self._exceeded() in ("memory", "processes"):
                break
        if shell.status is None:
            self._kill_shell_and_others(self._jobs)
        self._count_afresh()

    def _clean_up(self, cap: Cap) -> None:
        """Get back within the limits when no command is running, and note for the next reply what that took."""
        cleanup = self._cleanup = self._cleanup or {"cap": cap, "removed": [], "ended_jobs": False}
        cleanup["cap"] = cap
        for _ in range(_ROUNDS_OF_REMOVAL if cap == "disk" else 0):
            removed = self._make_room()
            cleanup["removed"] = [*cleanup["removed"], *removed][:_MOST_NAMED_FILES]
            if not self._exceeded():
                return
        cleanup["ended_jobs"] = True
        self._kill_shell_and_others(self._services)
        self._count_afresh()
        if self._exceeded():
            self._kill_shell_and_others(set())
            self._spent = self._exceeded()

    def _make_room(self) -> list[str]:
        disk = self._request["limits"]["disk_mb"] * supervisor.MB
        with processes.paused():
            excess = sum(map(usage.stored_bytes, self._folders())) - int(_FULLEST_SHARE * disk)
            return self._marked.make_room(self._folders(), self._began, excess, int(_LARGE_SHARE * disk))

    def _kill_shell_and_others(self, spared: set[int]) -> None:
        self._shell.kill()  # Not while its jobs are stopped, or the kernel would hang up on them.
        with processes.paused():
            processes.kill_others(spared, self._shell.pid)
        self._meter.poll()

    def _folders(self) -> list[str]:
        return [folder for folder in self._request["scratch"] if folder != usage.MEMORY_FILES]


def supervise(request: SupervisorRequest, stdin: BinaryIO) -> None:
    """Serve a request's session. Its files, and then the host's calls, are read from `stdin`."""
    Session(request, stdin).serve()


def main() -> None:
    """Read a request from standard input and serve its session. This is the entry point in a container."""
    supervise(json.loads(sys.stdin.buffer.readline()), sys.stdin.buffer)
