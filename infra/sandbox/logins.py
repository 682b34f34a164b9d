"""Signing in to a private index on a build's behalf, so that the secret never enters a sandbox."""

import re
from urllib.parse import SplitResult

from swe_flywheel.infra.sandbox.protocol import Login

_TIMEOUT_SECONDS = 300


def fetch_signed_in(login: Login, method: str, url: SplitResult, headers: bytes) -> bytes:
    """The whole HTTP response. A build may read with the login, and never publish."""
    import requests

    if method not in ("GET", "HEAD"):
        return _response(405, "text/plain", b"A build may only read from the index.")
    accept = re.search(rb"^accept:(.*)", headers, re.I | re.M)
    sent = {"Authorization": login.authorization, "Accept": accept[1].strip().decode("latin-1") if accept else "*/*"}
    address = f"{login.origin}/{url.path.lstrip('/')}" + (f"?{url.query}" if url.query else "")
    try:
        # On a redirect to another host, `requests` drops the login.
        answer = requests.get(address, headers=sent, timeout=_TIMEOUT_SECONDS, auth=lambda request: request)
    except requests.RequestException:
        return _response(502, "text/plain", b"The index does not answer.")
    kind, body = answer.headers.get("Content-Type", "application/octet-stream"), answer.content
    if "html" in kind or "json" in kind:  # Its links must lead back through the proxy.
        body = body.replace(login.origin.encode(), f"http://{url.netloc}".encode())
    whole = _response(answer.status_code, kind, body if answer.ok else b"")
    return whole if method == "GET" else whole.partition(b"\r\n\r\n")[0] + b"\r\n\r\n"


def _response(status: int, kind: str, body: bytes) -> bytes:
    head = f"HTTP/1.1 {status} \r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode("latin-1") + body
