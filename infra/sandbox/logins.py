"""Sign in to a private index on a build's behalf, so that the secret never enters a sandbox."""

import re
from urllib.parse import SplitResult

from swe_flywheel.infra.sandbox.protocol import Login

_TIMEOUT_SECONDS = 300


def fetch_signed_in(login: Login, method: str, url: SplitResult, headers: bytes) -> bytes:
    """Make a build's request with the login, and return the whole HTTP response. It may read, and never publish."""
    import requests

    if method not in ("GET", "HEAD"):
        return _http_response(405, "text/plain", b"A build may only read from the index.")
    accept = re.search(rb"^accept:(.*)", headers, re.I | re.M)
    accepted = accept[1].strip().decode("latin-1") if accept else "*/*"
    request_headers = {"Authorization": login.authorization, "Accept": accepted}
    address = f"{login.origin}/{url.path.lstrip('/')}" + (f"?{url.query}" if url.query else "")
    try:
        # On a redirect to another host, `requests` drops the login. `auth` keeps `.netrc` from replacing it.
        response = requests.get(
            address, headers=request_headers, timeout=_TIMEOUT_SECONDS, auth=lambda request: request
        )
    except requests.RequestException:
        return _http_response(502, "text/plain", b"The index does not answer.")
    content_type = response.headers.get("Content-Type", "application/octet-stream")
    body = response.content
    if "html" in content_type or "json" in content_type:  # Its links must lead back through the proxy.
        body = body.replace(login.origin.encode(), f"http://{url.netloc}".encode())
    encoded = _http_response(response.status_code, content_type, body if response.ok else b"")
    return encoded if method == "GET" else encoded.partition(b"\r\n\r\n")[0] + b"\r\n\r\n"


def _http_response(status: int, content_type: str, body: bytes) -> bytes:
    headers = f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
    return f"HTTP/1.1 {status} \r\n{headers}\r\n".encode("latin-1") + body
