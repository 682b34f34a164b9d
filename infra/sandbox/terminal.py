"""Join the user's terminal to a command in a sandbox, through a Unix socket."""

import codecs
import os
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from swe_flywheel.infra.sandbox.proxy import socket_for_guest
from swe_flywheel.infra.text import printable


@contextmanager
def terminal(interactive: bool) -> Iterator[tuple[Path, list[str]]]:
    """Serve a socket that shows a command's output and, if `interactive`, sends it standard input.

    Yield the socket to mount, and a list that collects all that the command prints.
    """
    printed: list[str] = []
    connected = threading.Lock()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with connected, suppress(OSError):
                threading.Thread(target=_send_input, args=(self.request, interactive), daemon=True).start()
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                while data := self.request.recv(1 << 16):
                    # The source's code is not trusted with the terminal's escapes.
                    printed.append(printable(decoder.decode(data).replace("\r", "")))
                    print(printed[-1], end="", file=sys.stderr, flush=True)

    with socket_for_guest(Handler) as path:
        yield path, printed
        with connected:  # Wait for the last of the output.
            pass


def _send_input(connection: socket.socket, interactive: bool) -> None:
    with suppress(OSError):
        while interactive and (data := os.read(0, 1 << 16)):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
