"""Servers on loopback that a test starts for itself."""

import base64
import select
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler

import httpx
import psutil

from swe_flywheel.infra.processes import kill_process_tree

PASSWORD = "correct-horse-42"


class RetryingWhenBusy(httpx.HTTPTransport):
    """Repeats a request that gets 503, as Prefect's own client does. Its server answers so when two writes collide."""

    def handle_request(self, request):
        for _ in range(100):
            response = super().handle_request(request)
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
            response.read()
            time.sleep(0.2)
        return response


def prefect_client(api):
    """A client of Prefect's API. It keeps no connection open, since the server drops one after a 503."""
    return httpx.Client(base_url=api, timeout=60, transport=RetryingWhenBusy(), headers={"Connection": "close"})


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
                kill_process_tree(process)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forwarding(path):
    """Offers a Unix socket on a port."""

    class Handler(BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as inner, suppress(OSError):
                inner.connect(str(path))
                opposite = {inner: self.request, self.request: inner}
                while data := (ready := select.select(list(opposite), [], [])[0][0]).recv(1 << 16):
                    opposite[ready].sendall(data)

    return serving(Handler)


def sign_in(page, ui, login):
    """To Prefect's UI, as a person does."""
    page.goto(ui)
    page.locator("input[type=password]").fill(login)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda url: "login" not in url)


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
