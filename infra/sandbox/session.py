"""The host's side of a session: a sandbox that stays open, with one shell. `inside/session.py` is the other side."""

import json
import posixpath
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.sandbox.inside.messages import Cap, Cleanup, SessionCall, SessionReply
from swe_flywheel.infra.sandbox.inside.supervisor import STARTED
from swe_flywheel.infra.sandbox.protocol import WORK, Command, File, Sandbox
from swe_flywheel.infra.sandbox.wire import not_started, watchdog


class ShellResult(NamedTuple):
    """How one command of a session ended."""

    status: int
    """The exit status, or minus the signal that ended the shell or the command."""
    output: bytes
    """The end of standard output and standard error, those of background jobs included."""
    exceeded: Cap | None
    cleanup: Cleanup | None
    """What else a limit has cost since the command before."""
    disowned: bool = False
    """The shell has ended and left jobs running, which the next one does not know."""


class SessionLost(SandboxError):
    """A session's sandbox was ended from outside, and its files with it."""


class Session:
    """An open sandbox, for one thread at a time. It ends when it is closed or dropped, or when this process ends.

    Paths are absolute, or else relative to `/work`.
    """

    def __init__(self, sandbox: Sandbox, shell: Command) -> None:
        """Open a sandbox with no network, in which `shell` reads commands from its standard input.

        Output and CPU time are counted anew from each command, whose own time limit is added to that on CPU time.
        """
        connection, request = sandbox.start_session(shell)
        self._connection = connection
        self._close = weakref.finalize(self, connection.close)
        self._received = bytearray()
        self._unanswered: float | None = None
        """The seconds that the last call may take, until its reply has been read."""
        with watchdog(0, connection.abort):
            self._send(request)
            if not self._fill(len(STARTED)):
                error = not_started(connection.errors(), sandbox.name)
                self.close()
                raise error
        del self._received[: len(STARTED)]

    def run(self, command: bytes, seconds: float) -> ShellResult:
        """Run a command in the shell, and stop it after `seconds`."""
        reply, output = self._call({"name": "run", "seconds": seconds}, command)
        if "error" in reply:
            return ShellResult(126, f"cannot start the command: {reply['error']}\n".encode(), None, None)
        return ShellResult(reply["status"], output, reply["exceeded"], reply["cleanup"], reply["disowned"])

    def read(self, path: str, most_bytes: int) -> bytes:
        """Read a file. Raise `InputError` if that fails."""
        reply, data = self._call({"name": "read", "paths": [posixpath.join(WORK, path)], "most_bytes": most_bytes})
        if "error" in reply:
            raise InputError(f"cannot read {path}: {reply['error']}")
        return data

    def write(self, path: str, data: bytes) -> None:
        """Write a file, and make its folder. Raise `InputError` if that fails."""
        reply, _ = self._call({"name": "write", "paths": [posixpath.join(WORK, path)]}, data)
        if "error" in reply:
            raise InputError(f"cannot write {path}: {reply['error']}")

    def mark(self) -> None:
        """Count `changes` from now on. The processes that are running are services, which a limit ends last."""
        self._call({"name": "mark"})

    def changes(self) -> dict[str, int | None]:
        """Return the size of each file under `/work` that has changed since `mark`, or None if it has gone."""
        return self._call({"name": "changes"})[0].get("changes", {})

    def collect(self, paths: Sequence[str], most_bytes: int) -> dict[str, File]:
        """Read those of these files and links under `/work` that fit in `most_bytes`, in order."""
        reply, data = self._call({"name": "collect", "paths": list(paths), "most_bytes": most_bytes})
        files, offset = {}, 0
        for path, mode, size in reply.get("files", ()):
            files[path] = File(data[offset : offset + size], mode)
            offset += size
        return files

    def close(self) -> None:
        """End the sandbox and all of its processes."""
        self._close()

    def _call(self, call: SessionCall, data: bytes = b"") -> tuple[SessionReply, bytes]:
        seconds = call.get("seconds", 0)
        with watchdog(seconds + (self._unanswered or 0), self._connection.abort):
            if self._unanswered is not None:  # Its caller was interrupted.
                self._receive_reply()
            self._send(json.dumps({**call, "size": len(data)}).encode() + b"\n" + data)
            self._unanswered = seconds
            return self._receive_reply()

    def _send(self, message: bytes) -> None:
        try:
            if self._close.alive:
                self._connection.send(message)
        except BaseException:  # Nothing can follow half a message.
            self.close()
            raise

    def _receive_reply(self) -> tuple[SessionReply, bytes]:
        searched = 0
        while (start := self._received.find(b"\n", searched) + 1) == 0:
            searched = len(self._received)
            self._require(searched + 1)
        reply: SessionReply = json.loads(self._received[:start])
        self._require(end := start + reply["size"])
        data = bytes(self._received[start:end])
        del self._received[:end]
        self._unanswered = None
        return reply, data

    def _require(self, size: int) -> None:
        if not self._fill(size):
            self.close()
            raise SessionLost("the sandbox has ended, and its files are lost")

    def _fill(self, size: int) -> bool:
        """Receive until so many bytes are waiting. Say whether they came."""
        while len(self._received) < size and self._close.alive and (chunk := self._connection.receive()):
            self._received += chunk
        return len(self._received) >= size
