"""Starting a native sandbox's launcher, and talking to the process 1 that it makes."""

import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress

_CHUNK_BYTES = 1 << 20
_EXIT_SECONDS = 10


class LaunchedSandbox:
    """A `Connection` to a new sandbox. Closing it tells the supervisor that we have gone, as our own end would."""

    def __init__(self, launcher: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                launcher,
                env={},
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )

    def send(self, data: bytes) -> None:
        """Write to its standard input."""
        with suppress(ConnectionError):
            self._socket.sendall(data)

    def receive(self) -> bytes:
        """Wait for some of its standard output. No bytes mean that it has gone."""
        with suppress(ConnectionError):
            return self._socket.recv(_CHUNK_BYTES)
        return b""

    def errors(self) -> bytes:
        """Return its standard error."""
        self._errors.seek(0)
        return self._errors.read()

    def abort(self) -> None:
        """Kill the launcher, with which the kernel ends the sandbox."""
        self._process.kill()

    def close(self) -> None:
        """End the sandbox, and wait until it is gone."""
        with self._socket, self._errors, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.abort()
            self._process.wait()
