"""The host's side of a warm parent in the native sandbox, which forks a fresh sandbox for each command."""

import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.inside.messages import RequestOptions
from swe_flywheel.infra.sandbox.inside.supervisor import LOWER_LAYER, READY
from swe_flywheel.infra.sandbox.native.layers import layered_files, relative_to
from swe_flywheel.infra.sandbox.protocol import Command, Result
from swe_flywheel.infra.sandbox.wire import GRACE_SECONDS, decode_reply, encode_request


class ForkingWorker:
    """A running warm parent. The first command's files are its lower layer, so later ones send only what differs.

    If that command has a lower layer on disk, the parent uses that one.
    """

    def __init__(
        self, first: Command, launcher: list[str], encode_parent: Callable[[Command], bytes], options: RequestOptions
    ) -> None:
        """Start `first`'s parent with `launcher`, and wait until it is ready. `options` go into every later request."""
        assert first.parent
        self._options = options
        self._lower_layer = {} if LOWER_LAYER in first.read_only else layered_files(first)
        files = {**first.parent.files, **{LOWER_LAYER + path: file for path, file in self._lower_layer.items()}}
        # The parent ends when the control socket closes, so it cannot outlive us.
        self._control, parent_end = socket.socketpair()
        with parent_end:
            self._process = subprocess.Popen(
                launcher,
                env={},
                stdin=parent_end.fileno(),
                stdout=parent_end.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._control.settimeout(GRACE_SECONDS)
        with suppress(OSError):
            self._control.sendall(encode_parent(replace(first, argv=first.parent.argv, files=files)))
            if self._control.recv(len(READY)) == READY:
                return
        self._process.kill()
        self.close()
        raise SandboxError("the warm parent did not start")

    def run(self, command: Command) -> Result:
        """Hand the parent a new connection, and run the command in the copy that it forks to serve it."""
        request = encode_request(replace(relative_to(self._lower_layer, command), argv=()), self._options)
        reply = bytearray()
        host_end, sandbox_end = socket.socketpair()
        # Closing the connection tells the supervisor that we have gone.
        with host_end, suppress(OSError):
            with sandbox_end:
                socket.send_fds(self._control, [b"."], [sandbox_end.fileno()])
            host_end.settimeout(command.limits.wall_seconds + GRACE_SECONDS)
            host_end.sendall(request)
            while chunk := host_end.recv(1 << 18):
                reply += chunk
        return decode_reply(bytes(reply), b"", "native")

    def close(self) -> None:
        """Tell the parent to end once its running commands have, and reap it in the background."""
        self._control.close()
        threading.Thread(target=self._process.wait, daemon=True).start()
