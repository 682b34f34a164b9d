"""A home's own Prefect server."""

import json
import shutil
import socket
import sys
import urllib.request

import httpx
import psutil
import pytest
from filelock import FileLock

from swe_flywheel import Flywheel
from swe_flywheel.infra.prefect_server import PrefectServer
from tests.helpers import is_gone, until
from tests.repositories import write
from tests.servers import free_port, running

pytestmark = pytest.mark.slow


def test_any_command_ends_a_server_with_no_login_once_nothing_uses_it(tmp_path):
    state, port = write(tmp_path, {"use.lock": "", "prefect/server.json": ""}) / "prefect/server.json", free_port()
    with running([sys.executable, "-m", "tests.flows.runtime.open_server", state, port], port) as earlier:
        state.write_text(json.dumps({"pid": earlier.pid, "address": (address := f"http://127.0.0.1:{port}")}))
        with FileLock(tmp_path / "running/command-0.lock"):
            assert Flywheel(tmp_path).status()["prefect_ui"] == address
        with socket.create_connection(("127.0.0.1", port)):
            until(lambda: any(connection.status == psutil.CONN_ESTABLISHED for connection in earlier.net_connections()))
            assert Flywheel(tmp_path).status()["prefect_ui"] == address
        assert Flywheel(tmp_path).tasks_list() == [] and is_gone(earlier)


def test_a_server_that_was_left_running_with_no_login_is_replaced_at_its_address(tmp_path):
    state, port = write(tmp_path, {"prefect/server.json": ""}) / "prefect/server.json", free_port()
    server, address = PrefectServer(tmp_path), f"http://127.0.0.1:{port}"
    with running([sys.executable, "-m", "tests.flows.runtime.open_server", state, port], port) as earlier:
        state.write_text(json.dumps({"pid": earlier.pid, "address": address}))
        try:
            assert server.start() == address and is_gone(earlier)
            assert httpx.post(f"{address}/api/flow_runs/filter", timeout=60).status_code == 401
        finally:
            server.stop()


def test_a_server_is_reused_listens_on_loopback_and_ends_with_its_home(tmp_path):
    server = PrefectServer(tmp_path / "home")
    address = server.start()
    try:
        assert PrefectServer(tmp_path / "home").start() == address
        with urllib.request.urlopen(address) as page:
            assert b"Prefect" in page.read()
        (child,) = server._running()[0].children()
        assert {
            connection.laddr.ip for connection in child.net_connections() if connection.status == psutil.CONN_LISTEN
        } == {"127.0.0.1"}
        shutil.move(tmp_path / "home", tmp_path / "gone")
        until(lambda: is_gone(child), 60)
    finally:
        server.stop()
