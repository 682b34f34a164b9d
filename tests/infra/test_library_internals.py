"""The private names of other packages that `infra` uses. A failure here means that an upgrade has moved one."""

import http.server
import socket
import socketserver
import struct
import tempfile
import threading
from contextlib import closing, contextmanager

import docker
import psutil
import pytest
import requests

from swe_flywheel.infra.sandbox.docker import sdk_internals
from tests.helpers import open_home


class FakeEngine(http.server.BaseHTTPRequestHandler):
    """Answers any page with `ok`, and an attachment by echoing a line on standard output and `!` on standard error."""

    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nok")

    def do_POST(self):
        self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
        for stream, data in ((1, self.rfile.readline()), (2, b"!")):
            self.wfile.write(struct.pack(">BxxxL", stream, len(data)) + data)


@contextmanager
def fake_engine():
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/engine.sock", FakeEngine) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()


def test_the_docker_sdk_gives_a_writable_socket_and_frames_of_output():
    with fake_engine() as path, closing(docker.APIClient(f"unix://{path}", version="1.43")) as api:
        attached = api.attach_socket("container", {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        with sdk_internals.raw_socket(attached) as connection:
            assert isinstance(connection, socket.socket)
            connection.sendall(b"hello\n")
            assert list(sdk_internals.read_output(attached)) == [(True, b"hello\n"), (False, b"!")]
            sdk_internals.close_response(attached)


def test_the_docker_sdks_adapter_speaks_http_over_a_unix_socket():
    with fake_engine() as path, requests.Session() as session:
        session.trust_env = False
        session.mount("http+unix://", sdk_internals.unix_socket_adapter(path, 5))
        assert session.get("http+unix://engine/page").text == "ok"


@pytest.mark.slow
def test_dask_runs_in_process_under_a_loopback_label_and_listens_on_no_port(tmp_path, monkeypatch):
    from distributed.comm.inproc import global_manager

    from swe_flywheel.infra.parallel.local_cluster import local_cluster

    def listening():
        return {link.laddr for link in psutil.Process().net_connections() if link.status == psutil.CONN_LISTEN}

    monkeypatch.setattr(global_manager, "_ip", None)
    before = listening()
    with local_cluster(open_home(tmp_path, workers=1)) as address:
        assert address.startswith("inproc://127.0.0.1/")
        assert listening() <= before
