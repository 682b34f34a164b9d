"""A script that runs a harness, and relays a loopback port to the gateway's socket. Its argument is a JSON file.

It ends the harness when the gateway answers `END_PATH`. It imports nothing of ours, so that it can be sent alone.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Callable

END_PATH = "/flywheel/end"


def main(path: str) -> None:
    """Run the command, and exit with its status, or with 128 and the signal that ended it."""
    with open(path, encoding="utf-8") as file:
        request = json.load(file)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    variables = {
        **os.environ,
        "PATH": f"{os.environ['PATH']}:{request['programs']}",  # Last, so that `python` stays the project's.
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        **request["variables"],
    }
    ending = _connect(request["socket"])
    ending.sendall(f"GET {END_PATH} HTTP/1.0\r\n\r\n".encode())
    harness = subprocess.Popen(["sh", "-c", request["command"]], env=variables, start_new_session=True)
    _in_background(_accept, listener, request["socket"])
    _in_background(_kill_on_answer, ending, harness.pid)
    status = harness.wait()
    sys.exit(128 - status if status < 0 else status)


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _connect(path: str) -> socket.socket:
    gateway = socket.socket(socket.AF_UNIX)
    gateway.connect(path)
    return gateway


def _kill_on_answer(ending: socket.socket, group: int) -> None:
    with suppress(OSError):
        ending.recv(1)
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _accept(listener: socket.socket, path: str) -> None:
    while True:
        with suppress(OSError):
            client, _ = listener.accept()
            gateway = _connect(path)
            _in_background(_copy, client, gateway)
            _in_background(_copy, gateway, client)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main(sys.argv[1])
