"""A build's only way out: an HTTP proxy on a Unix socket that connects to the listed hosts alone."""

import base64
import os
import selectors
import socket
import socketserver
import tempfile
import threading
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from swe_flywheel.infra.sandbox.logins import fetch_signed_in
from swe_flywheel.infra.sandbox.protocol import Login

GUEST_SOCKET = "/proxy.sock"
_IDLE_SECONDS = 300


@contextmanager
def proxy_to(hosts: frozenset[str], logins: Mapping[str, Login] | None = None) -> Iterator[dict[str, Path]]:
    """Yields what to mount in the sandbox, which is nothing when there are no hosts."""
    if not hosts:
        yield {}
        return

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError, ValueError):
                _serve(self.request, hosts, logins or {})

    with socket_for_guest(Handler) as path:
        yield {GUEST_SOCKET: path}


@contextmanager
def socket_for_guest(handler: type[socketserver.BaseRequestHandler]) -> Iterator[Path]:
    """A Unix socket to mount in a sandbox, served for as long as the context lasts."""
    # Not under TMPDIR, which may be longer than a socket's path can be.
    with tempfile.TemporaryDirectory(prefix="flywheel-", dir="/tmp") as folder:
        path = Path(folder, "guest.sock")
        with socketserver.ThreadingUnixStreamServer(str(path), handler, bind_and_activate=False) as server:
            server.daemon_threads, server.request_queue_size = True, 256  # Installers open many connections at once.
            server.server_bind()
            server.server_activate()
            os.chmod(path, 0o666)  # The private folder keeps other users out.
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield path
            finally:
                server.shutdown()


def _serve(client: socket.socket, hosts: frozenset[str], logins: Mapping[str, Login]) -> None:
    client.settimeout(_IDLE_SECONDS)
    first, _, rest = _read_head(client).partition(b"\r\n")
    method, target, version = first.decode("latin-1").split()
    tunnel = method == "CONNECT"
    url = urlsplit(f"https://{target}" if tunnel else target)
    host, port = url.hostname or "", url.port or (443 if tunnel else 80)
    if not tunnel and (login := logins.get(f"{host}:{port}")):
        client.sendall(fetch_signed_in(login, method, url, rest))
        return
    if f"{host}:{port}" not in hosts:
        client.sendall(b"HTTP/1.1 403 Not the package index; see build.allow_hosts\r\nContent-Length: 0\r\n\r\n")
        return
    upstream = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(url.scheme)
    via = urlsplit(upstream if "://" in upstream else f"http://{upstream}") if upstream else None
    address = (via.hostname, via.port or 80) if via else (host, port)
    with socket.create_connection(address, _IDLE_SECONDS) as server:
        headers = b"" if tunnel else _request_headers(rest, url.netloc)
        if via:
            secret = base64.b64encode(unquote(f"{via.username}:{via.password}").encode())
            proxy_login = b"Proxy-Authorization: Basic %s\r\n" % secret if via.username else b""
            server.sendall(first + b"\r\n" + proxy_login + headers + b"\r\n")
            if tunnel and not _tunnel_opens(server):
                return
        elif not tunnel:
            path = url._replace(scheme="", netloc="").geturl() or "/"
            server.sendall(f"{method} {path} {version}\r\n".encode("latin-1") + headers + b"\r\n")
        if tunnel:
            client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
        # Outside a tunnel nothing more is forwarded: a second request could name another host.
        _splice({server: client, client: server} if tunnel else {server: client})


def _request_headers(rest: bytes, host: str) -> bytes:
    lines = (b"\r\n" + rest).partition(b"\r\n\r\n")[0].splitlines()
    kept = [line for line in lines if line and not line.lower().startswith((b"host:", b"connection:"))]
    return b"".join(line + b"\r\n" for line in (*kept, f"Host: {host}".encode(), b"Connection: close"))


def _tunnel_opens(upstream: socket.socket) -> bool:
    return _read_head(upstream).split()[1:2] == [b"200"]


def _read_head(connection: socket.socket) -> bytes:
    head = b""
    while b"\r\n\r\n" not in head:
        chunk = connection.recv(4096)
        head += chunk
        if not chunk or len(head) > 1 << 16:
            raise ValueError("no HTTP head")
    return head


def _splice(sinks: dict[socket.socket, socket.socket]) -> None:
    with selectors.DefaultSelector() as selector:
        for source, sink in sinks.items():
            selector.register(source, selectors.EVENT_READ, (source, sink))
        while ready := selector.select(_IDLE_SECONDS):
            for source, sink in (key.data for key, _ in ready):
                if not (data := source.recv(1 << 16)):
                    return
                sink.sendall(data)
