"""A build's only access to the network: an HTTP proxy on a Unix socket that connects to the listed hosts alone."""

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
from urllib.parse import SplitResult, unquote, urlsplit

from swe_flywheel.infra.sandbox.logins import fetch_signed_in
from swe_flywheel.infra.sandbox.protocol import Login

GUEST_SOCKET = "/proxy.sock"
_IDLE_SECONDS = 300


@contextmanager
def proxy_to(hosts: frozenset[str], logins: Mapping[str, Login] | None = None) -> Iterator[dict[str, Path]]:
    """Serve a proxy to `hosts` during the block, and yield what to mount. With no hosts that is nothing."""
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
    """Serve a Unix socket with `handler` during the block, and yield its path, to mount in a sandbox."""
    # Not under TMPDIR, which may be longer than a socket's path can be.
    with tempfile.TemporaryDirectory(prefix="flywheel-", dir="/tmp") as folder:
        path = Path(folder, "guest.sock")
        with socketserver.ThreadingUnixStreamServer(str(path), handler, bind_and_activate=False) as server:
            server.daemon_threads = True
            server.request_queue_size = 256  # Installers open many connections at once.
            server.server_bind()
            server.server_activate()
            os.chmod(path, 0o666)  # The private folder keeps other users out.
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield path
            finally:
                server.shutdown()


def _serve(client: socket.socket, hosts: frozenset[str], logins: Mapping[str, Login]) -> None:
    """Answer one connection: sign in for it, refuse it, or forward it, through the host's own proxy if there is one."""
    client.settimeout(_IDLE_SECONDS)
    request_line, _, rest = _read_head(client).partition(b"\r\n")
    method, target, version = request_line.decode("latin-1").split()
    is_tunnel = method == "CONNECT"
    url = urlsplit(f"https://{target}" if is_tunnel else target)
    host = url.hostname or ""
    port = url.port or (443 if is_tunnel else 80)
    if not is_tunnel and (login := logins.get(f"{host}:{port}")):
        client.sendall(fetch_signed_in(login, method, url, rest))
        return
    if f"{host}:{port}" not in hosts:
        client.sendall(b"HTTP/1.1 403 Not the package index; see build.allow_hosts\r\nContent-Length: 0\r\n\r\n")
        return
    upstream = _upstream_proxy(url.scheme, host)
    address = (upstream.hostname, upstream.port or 80) if upstream else (host, port)
    with socket.create_connection(address, _IDLE_SECONDS) as server:
        headers = b"" if is_tunnel else _request_headers(rest, url.netloc)
        if upstream:
            server.sendall(request_line + b"\r\n" + _proxy_authorization(upstream) + headers + b"\r\n")
            if is_tunnel and not _tunnel_opens(server):
                return
        elif not is_tunnel:
            path = url._replace(scheme="", netloc="").geturl() or "/"
            server.sendall(f"{method} {path} {version}\r\n".encode("latin-1") + headers + b"\r\n")
        if is_tunnel:
            client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
        # Outside a tunnel nothing more is forwarded: a second request could name another host.
        _splice({server: client, client: server} if is_tunnel else {server: client})


def _upstream_proxy(scheme: str, host: str) -> SplitResult | None:
    """Return the proxy that this machine's own settings give for the host, if any."""
    address = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
    if not address:
        return None
    return urlsplit(address if "://" in address else f"http://{address}")


def _proxy_authorization(upstream: SplitResult) -> bytes:
    """Return the header line that signs in to an upstream proxy, or nothing if its address has no login."""
    if not upstream.username:
        return b""
    secret = base64.b64encode(unquote(f"{upstream.username}:{upstream.password}").encode())
    return b"Proxy-Authorization: Basic %s\r\n" % secret


def _request_headers(rest: bytes, host: str) -> bytes:
    """Return the client's headers, changed to name `host` and to close the connection after one request."""
    lines = (b"\r\n" + rest).partition(b"\r\n\r\n")[0].splitlines()
    kept = [line for line in lines if line and not line.lower().startswith((b"host:", b"connection:"))]
    return b"".join(line + b"\r\n" for line in (*kept, f"Host: {host}".encode(), b"Connection: close"))


def _tunnel_opens(upstream: socket.socket) -> bool:
    return _read_head(upstream).split()[1:2] == [b"200"]


def _read_head(connection: socket.socket) -> bytes:
    """Receive up to the end of the HTTP headers, and perhaps a little past it."""
    head = b""
    while b"\r\n\r\n" not in head:
        chunk = connection.recv(4096)
        head += chunk
        if not chunk or len(head) > 1 << 16:
            raise ValueError("no HTTP head")
    return head


def _splice(sinks: dict[socket.socket, socket.socket]) -> None:
    """Copy data from each socket to its sink, until one closes or all are idle for too long."""
    with selectors.DefaultSelector() as selector:
        for source, sink in sinks.items():
            selector.register(source, selectors.EVENT_READ, (source, sink))
        while ready := selector.select(_IDLE_SECONDS):
            for source, sink in (key.data for key, _ in ready):
                if not (data := source.recv(1 << 16)):
                    return
                sink.sendall(data)
