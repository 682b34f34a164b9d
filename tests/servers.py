"""Servers on loopback that a test starts for itself."""

import base64
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "correct-horse-42"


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
