"""A home's own Prefect server, on loopback and behind a login. It is started on first use, and runs until `stop`."""

import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
from filelock import FileLock

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.prefect_app import DATABASE
from swe_flywheel.infra.processes import is_alive, kill_process_tree
from swe_flywheel.infra.progress import say

_APPLICATION_FACTORY = "swe_flywheel.infra.prefect_app.factory:create_app"
_START_SECONDS = 240
_POLL_SECONDS = 2
_ENDING_OPEN_SERVER = "Ending this home's Prefect server, which asks for no login."
_UNHURRIED_SERVICES = ("CLEANUP_RECONCILER", "LATE_RUNS", "PAUSE_EXPIRATIONS", "REPOSSESSOR")
"""Prefect's services that would poll the database every few seconds, for nothing that a flow of ours waits for."""
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


class _RunningServer(NamedTuple):
    process: psutil.Process
    address: str
    login: str | None
    """None for a server that an earlier release left running, which lets anyone in."""


class PrefectServer:
    """Starts, finds and stops a home's server, which outlives the command that started it."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "prefect"
        self._state_file = self.folder / "server.json"

    def address(self) -> str | None:
        """Return the UI's address, or None if the server is not running."""
        running = self._running()
        return running.address if running else None

    def login(self) -> str | None:
        """Return `user:password`, or None if the server is not running or asks for no login."""
        running = self._running()
        return running.login if running else None

    def start(self, port: int | None = None) -> str:
        """Start the server unless it is running, wait until it answers, and return its address.

        A running server is not moved to another port, since a command may be using it. One with no login is replaced.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        with FileLock(self.folder / "server.lock"):
            if (running := self._running()) and not running.login:
                say(_ENDING_OPEN_SERVER)
                self.stop()
                port = port or urlsplit(running.address).port
            process, address, _ = self._running() or self._launch(port or 0)
            if port and not address.endswith(f":{port}"):
                raise InputError(
                    f"this home's server is running at {address}; leave --port out, or run `flywheel stop`"
                )
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(address):
                if not is_alive(process) or time.monotonic() > deadline:
                    self.stop()
                    raise FlywheelError(f"the Prefect server did not start; see {self.folder / 'server.log'}")
                time.sleep(0.2)
        return address

    @contextmanager
    def keep_running(self) -> Iterator[None]:
        """Restart the server at the same address if it is killed during the block.

        It comes back within the minute for which Prefect's clients try again.
        """
        done = threading.Event()
        threading.Thread(target=self._revive_until, args=[done], daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _revive_until(self, done: threading.Event) -> None:
        while not done.wait(_POLL_SECONDS):
            if self._state_file.exists() and not self._running():  # `stop` removes the file.
                with suppress(OSError, ValueError, InputError), FileLock(self.folder / "server.lock"):
                    port = urlsplit(json.loads(self._state_file.read_text())["address"]).port
                    if port and not self._running():
                        self._launch(port)

    def stop(self) -> bool:
        """End the server, and return whether there was one."""
        running = self._running()
        self._state_file.unlink(missing_ok=True)
        if running:
            kill_process_tree(running.process)
        return running is not None

    def end_if_open(self) -> None:
        """End a server that asks for no login, unless it is in use. Then the next flow, or a later call, ends it."""
        if (running := self._running()) and not running.login:
            with suppress(OSError, psutil.Error), FileLock(self.folder / "server.lock").acquire(blocking=False):
                if self._running() == running and not self._is_in_use(running.process):
                    say(_ENDING_OPEN_SERVER)
                    self.stop()

    def _is_in_use(self, server: psutil.Process) -> bool:
        """Return whether a flow holds its lock, or a client is connected, as `serve` is between its runs."""
        processes = [server, *server.children(recursive=True)]
        connections = (connection for process in processes for connection in process.net_connections())
        is_connected = any(connection.status == psutil.CONN_ESTABLISHED for connection in connections)
        return is_connected or any(map(_is_held, self.folder.with_name("running").glob("*.lock")))

    def _running(self) -> _RunningServer | None:
        """Return the server that the state file describes, if it is still alive."""
        with suppress(OSError, ValueError, psutil.Error):
            state = json.loads(self._state_file.read_text())
            process = psutil.Process(state["pid"])
            # A pid can be reused after a reboot; the command line tells whether it is still ours.
            if is_alive(process) and str(self._state_file) in process.cmdline():
                return _RunningServer(process, state["address"], state.get("login"))
        return None

    def _read_or_create_login(self) -> str:
        """Read the home's login, or make it. It outlasts the server, so that workers and browsers can keep it."""
        path = self.folder / "login"
        path.touch(0o600)
        if not path.read_text().strip():
            path.write_text(f"flywheel:{secrets.token_hex(16)}\n")
        return path.read_text().strip()

    def _launch(self, port: int) -> _RunningServer:
        """Start the server without waiting for it. Port 0 is any free port.

        The server is handed its socket, so that no other user can take the port first and be sent the login.
        """
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; choose another") from None
        say("Starting this home's Prefect server; `flywheel stop` ends it.")
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms.
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        login = self._read_or_create_login()
        self._state_file.unlink(missing_ok=True)
        self._state_file.touch(0o600)
        with listener, (self.folder / "server.log").open("wb") as log:
            child = subprocess.Popen(
                [sys.executable, "-m", __name__, str(self._state_file), str(listener.fileno())],
                cwd=self.folder,
                env=self._server_variables(address, login),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self._state_file.write_text(json.dumps({"pid": child.pid, "address": address, "login": login}))
        return _RunningServer(psutil.Process(child.pid), address, login)

    def _server_variables(self, address: str, login: str) -> dict[str, str]:
        """Return the server's environment, in which the user's own Prefect settings have no part."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        return {
            **inherited,
            **NO_TELEMETRY,
            "PREFECT_HOME": str(self.folder),
            # Relative, so that no character of the home's path needs quoting.
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{DATABASE}",
            "PREFECT_API_URL": f"{address}/api",
            "PREFECT_API_AUTH_STRING": login,
            "PREFECT_SERVER_API_AUTH_STRING": login,
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
            "PREFECT_SERVER_UI_API_URL": "/api",  # So the UI also works as localhost, or through a tunnel.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.folder / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",  # `prefect_app` does it when they are first needed.
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
            **{f"PREFECT_SERVER_SERVICES_{service}_LOOP_SECONDS": "60" for service in _UNHURRIED_SERVICES},
        }


def _is_held(lock: Path) -> bool:
    """Return whether some process holds this lock file."""
    with suppress(BlockingIOError), lock.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return False
    return True


def _answers(address: str) -> bool:
    """Return whether the server at this address passes its health check."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"{address}/api/health", timeout=5):
        return True
    return False


def _serve(state: Path, listener: int) -> None:
    """Run the server while its state file exists, so that deleting a home leaves no process behind."""
    application = ["--factory", _APPLICATION_FACTORY, "--log-level=warning"]
    server = subprocess.Popen([sys.executable, "-m", "uvicorn", *application, f"--fd={listener}"], pass_fds=[listener])
    os.close(listener)
    while state.exists() and server.poll() is None:
        time.sleep(1)
    if server.poll() is None:
        kill_process_tree(psutil.Process(server.pid))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
