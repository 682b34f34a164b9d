"""Servers on loopback that a test starts for itself."""

import base64
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil

from swe_flywheel.infra.processes import end_tree

PASSWORD = "correct-horse-42"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, port=None, **options):
    """A program, once it listens. It is killed afterwards, with all that it started."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            while port:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None, f"{command[0]} ended"
                time.sleep(0.1)
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                end_tree(process)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def private_files(folder):
    """Serves the folder to the user `team`."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(f'team:{PASSWORD}'.encode()).decode()}":
                return super().send_head()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    return serving(Handler)
