"""JSON over HTTP to a model's server, with retries and a rate limit. The key never shows in an error."""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import requests

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.text import one_line, without_credentials

UNIX_SCHEME = "http+unix://"
"""The host of such a URL is the quoted path of a Unix socket."""
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 529)
_LONGEST_WAIT_SECONDS = 120


class ModelRequestFailed(FlywheelError):
    """A request to a model's server failed."""

    status = 0
    """The HTTP status, or 0 if none caused the failure."""
    text = ""
    """The body of the response with that status."""


class HttpResponse(NamedTuple):
    """A server's successful response."""

    document: Any
    """None if it is not JSON."""
    seconds: float
    """The time of the try that worked, without any waiting."""


class ModelServerClient:
    """A client of one model's server, shared between threads. `section` names its table of the settings in errors."""

    def __init__(
        self,
        url: str,
        key_variable: str,
        section: str,
        per_minute: float | None = None,
        retries: int = 4,
        timeout: float = 600,
    ) -> None:
        self.url = url
        self._section = section
        self._retries = retries
        self._timeout = timeout
        self._key = os.environ.get(key_variable, "").strip()
        self._interval = 60 / per_minute if per_minute else 0.0
        self._next_turn = 0.0
        self._lock = threading.Lock()

    def request(self, path: str, body: Mapping[str, Any] | None = None) -> HttpResponse:
        """POST `body`, or GET if there is none. Retry transient failures with growing waits, then raise."""
        for attempt in range(self._retries):
            try:
                response = self._send(path, body)
                if response.status_code not in _TRANSIENT_STATUSES:
                    return self._read(response)
                retry_after = response.headers.get("Retry-After", "")
            except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError):
                retry_after = ""
            except requests.RequestException as error:
                raise self.failed(str(error)) from None
            self._pause(int(retry_after) if retry_after.isdecimal() else 2**attempt - 1)
        try:
            return self._read(self._send(path, body))
        except requests.RequestException as error:
            raise self.failed(str(error)) from None

    def text(self, path: str) -> str:
        """GET a page of text in one try. Return an empty string if that fails."""
        with suppress(requests.RequestException):
            response = self._send(path, None)
            return response.text if response.ok else ""
        return ""

    def failed(self, cause: str) -> ModelRequestFailed:
        """Build the error for a failure of this server, without the key or a login in its message."""
        message = without_credentials(f"{self.url} failed ({cause})")
        if self._key:
            message = message.replace(self._key, "...")
        return ModelRequestFailed(f"the model at {one_line(message, 400)}; check the [{self._section}] settings")

    def _pause(self, seconds: float) -> None:
        """Delay the next request of every thread, since the limit that one has met is the account's."""
        with self._lock:
            self._next_turn = max(self._next_turn, time.monotonic() + min(seconds, _LONGEST_WAIT_SECONDS))

    def _send(self, path: str, body: Mapping[str, Any] | None) -> requests.Response:
        """Wait for our turn under the rate limit, and send one request."""
        with self._lock:
            turn = max(self._next_turn, time.monotonic())
            self._next_turn = turn + self._interval
        time.sleep(max(0, turn - time.monotonic()))
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        with requests.Session() as session:
            session.trust_env = urlsplit(self.url).hostname != "127.0.0.1"
            if self.url.startswith(UNIX_SCHEME):
                from swe_flywheel.infra.sandbox.docker.sdk_internals import unix_socket_adapter

                session.trust_env = False
                socket_path = unquote(urlsplit(self.url).netloc)
                session.mount(UNIX_SCHEME, unix_socket_adapter(socket_path, int(self._timeout)))
            method = "GET" if body is None else "POST"
            return session.request(method, f"{self.url}/{path}", json=body, headers=headers, timeout=self._timeout)

    def _read(self, response: requests.Response) -> HttpResponse:
        """Parse a response, or raise if its status is an error."""
        if not response.ok:
            refusal = self.failed(f"status {response.status_code}: {response.text}")
            refusal.status = response.status_code
            refusal.text = response.text
            raise refusal
        try:
            return HttpResponse(response.json(), response.elapsed.total_seconds())
        except (ValueError, RecursionError):
            return HttpResponse(None, response.elapsed.total_seconds())
