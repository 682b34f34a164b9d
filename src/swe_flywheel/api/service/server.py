"""Starts and stops the service: its socket, its thread, and its handling of signals."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from typing import Self

import uvicorn
from typing_extensions import TypedDict

from swe_flywheel.api.rewards.trainable_tasks import harden_every_set
from swe_flywheel.api.service.app import make_app
from swe_flywheel.api.service.backlog import Backlog
from swe_flywheel.api.service.guard import is_loopback
from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.options import TOKEN_VARIABLE, ServiceOptions
from swe_flywheel.api.service.peers import peer_user
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say

_PENDING_CONNECTIONS = 2048
_KEEP_ALIVE_SECONDS = 120  # An agent may think for long between two commands.


class ServiceInfo(TypedDict):
    """What `grader` prints once it listens."""

    url: str
    docs: str
    token_required: bool


class RewardService:
    """The running service. It listens from the moment that it is created, on a thread of its own."""

    def __init__(self, home: Home, options: ServiceOptions) -> None:
        _ = home.store  # A home that cannot be opened is reported now, and not to each client.
        token = os.fsencode(os.environ.get(TOKEN_VARIABLE, "").strip())
        self._backlog = Backlog(options.queue, home.settings.worker_count, not home.settings.cluster.address)
        self._leases = Leases(options.workspaces, options.idle_seconds)
        config = uvicorn.Config(
            make_app(home, self._backlog, self._leases, options, token),
            interface="asgi3",
            lifespan="off",
            ws="websockets-sansio",
            ws_max_size=options.max_body_mb << 20,
            ws_ping_timeout=None,  # A client that is busy sampling may answer no ping.
            log_config=None,
            access_log=False,
            proxy_headers=False,
            backlog=_PENDING_CONNECTIONS,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        listener = _listen(options.host, options.port, bool(token))
        address, port = listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.about = ServiceInfo(url=self.url, docs=f"{self.url}/docs", token_required=bool(token))
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="grader", daemon=True)
        self._start(listener)
        if not options.as_is:  # It answers meanwhile. A request that lists or names a fresh task waits for its lock.
            try:
                harden_every_set(home)
            except BaseException:
                self.stop()
                raise

    def _start(self, listener: socket.socket) -> None:
        """Start the server's thread, and wait until it accepts connections."""
        self._thread.start()
        while not self._server.started and self._thread.is_alive():
            self._thread.join(0.01)
        if not self._server.started:
            listener.close()
            raise FlywheelError("the service did not start; its standard error says why")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def wait(self, ready: Callable[[], object] = lambda: None) -> None:
        """Serve until Ctrl-C or SIGTERM, and then stop. `ready` is called once these are handled."""
        received: list[int] = []
        previous_handlers = {}
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[stop_signal] = signal.signal(stop_signal, lambda number, frame: received.append(number))
        try:
            ready()
            while not received and self._thread.is_alive():
                self._thread.join(0.1)
        finally:
            for stop_signal, handler in previous_handlers.items():  # So that a second signal ends it at once.
                signal.signal(stop_signal, handler)
        if not (received or self._server.should_exit):
            raise FlywheelError("the service ended by itself; its standard error says why")
        if self._backlog.size:
            say(f"Finishing {self._backlog.size} queued patches and commands. Interrupt again to drop them.")
        self.stop()

    def stop(self) -> None:
        """Take no more requests, and answer those that were taken. Open workspaces are closed."""
        self._server.should_exit = True
        self._thread.join()
        self._backlog.finish()
        self._leases.close_all()


def _can_identify_users() -> bool:
    """Return whether this system reveals which user makes a connection, by trying it on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()) as client:
        return peer_user(client.getsockname(), probe.getsockname()) == os.geteuid()


def _listen(host: str, port: int, has_token: bool) -> socket.socket:
    """Open the listening socket, preferring IPv4. Refuse to if there would be no way to authenticate clients."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"cannot find the host {host!r}; give an address of this machine") from None
    family, _, _, _, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
    if not (has_token or is_loopback(str(address[0]))):
        raise InputError(f"{host} is not loopback, so clients need a token; set {TOKEN_VARIABLE} to a long secret")
    if not (has_token or _can_identify_users()):
        raise InputError(f"this system does not tell which user is connecting; set {TOKEN_VARIABLE} to a long secret")
    try:
        listener = socket.create_server(address, family=family, backlog=_PENDING_CONNECTIONS)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise FlywheelError(f"cannot listen on {host} port {port}: {cause}; choose another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms after its headers.
    return listener
