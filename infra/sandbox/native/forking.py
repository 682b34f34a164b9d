"""The host's side of a warm parent in the native sandbox."""

import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.inside.supervisor import BASE, LAYERED, READY
from swe_flywheel.infra.sandbox.protocol import Command, Result
from swe_flywheel.infra.sandbox.wire import GRACE_SECONDS, decode_reply, encode_request

_PREFIXES = tuple(f"{folder}/" for folder in LAYERED)


class ForkingWorker:
    """The first command's files become the lower layer, so that later ones send only how theirs differ."""

    def __init__(
        self, first: Command, launcher: list[str], encode: Callable[[Command], bytes], options: dict[str, Any]
    ) -> None:
        assert first.parent
        self._options = options
        self._base = {path: file for path, file in first.files.items() if path.startswith(_PREFIXES)}
        files = {**first.parent.files, **{BASE + path: file for path, file in self._base.items()}}
        # Its closing ends the parent, so none outlives us.
        self._control, theirs = socket.socketpair()
        with theirs:
            streams: dict[str, Any] = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.DEVNULL}
            self._process = subprocess.Popen(launcher, env={}, start_new_session=True, **streams)
        self._control.settimeout(GRACE_SECONDS)
        with suppress(OSError):
            self._control.sendall(encode(replace(first, argv=first.parent.argv, files=files)))
            if self._control.recv(len(READY)) == READY:
                return
        self._process.kill()
        self.close()
        raise SandboxError("the warm parent did not start")

    def run(self, command: Command) -> Result:
        files = {path: file for path, file in command.files.items() if self._base.get(path) != file}
        removed = [path for path in self._base if path in files or path not in command.files]
        request = encode_request(replace(command, argv=(), files=files), None, removed=removed, **self._options)
        (ours, theirs), reply = socket.socketpair(), bytearray()
        # Closing the connection tells the supervisor that we have gone.
        with ours, suppress(OSError):
            with theirs:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            ours.settimeout(command.limits.wall_seconds + GRACE_SECONDS)
            ours.sendall(request)
            while chunk := ours.recv(1 << 18):
                reply += chunk
        return decode_reply(bytes(reply), b"", "native")

    def close(self) -> None:
        self._control.close()
        threading.Thread(target=self._process.wait, daemon=True).start()
