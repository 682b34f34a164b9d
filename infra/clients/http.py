"""JSON over HTTP to a model's server, with retries and a rate limit. The key never shows in an error."""

import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import requests

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.text import one_line, without_credentials

UNIX_SCHEME = "http+unix://"
"""The host of such a URL is the quoted path of a Unix socket."""
_TRANSIENT_STATUSES = {408, 409, 425, 429, *range(500, 600)} - {501, 505}
_TRANSIENT_ERRORS = requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError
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

    def request(
        self, path: str, body: Mapping[str, Any] | None = None, hidden_status: Callable[[Any], int] = lambda _: 0
    ) -> HttpResponse:
        """POST `body`, or GET if there is none. Retry transient failures with growing waits, then raise.

        `hidden_status` gives the status of an error that a successful response holds, or 0 if it holds none.
        """
        for attempt in range(self._retries + 1):
            wait = None
            try:
                response = self._send(path, body)
                wait = _seconds_to_wait(response.headers.get("Retry-After", ""))
                return self._read(response, hidden_status)
            except requests.RequestException as error:
                failure, is_transient = self.failed(str(error)), isinstance(error, _TRANSIENT_ERRORS)
            except ModelRequestFailed as refusal:
                failure, is_transient = refusal, refusal.status in _TRANSIENT_STATUSES
            if not is_transient or attempt == self._retries:
                break
            self._pause(2**attempt - 1 if wait is None else wait)
        raise failure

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

    def _read(self, response: requests.Response, hidden_status: Callable[[Any], int]) -> HttpResponse:
        """Parse a response, or raise if it is an error."""
        try:
            document = response.json()
        except (ValueError, RecursionError):
            document = None
        if status := hidden_status(document) if response.ok else response.status_code:
            refusal = self.failed(f"status {status}: {response.text.strip()}")
            refusal.status = status
            refusal.text = response.text
            raise refusal
        return HttpResponse(document, response.elapsed.total_seconds())


def _seconds_to_wait(retry_after: str) -> float | None:
    """Read a `Retry-After` header, which is a number of seconds or a date."""
    with suppress(ValueError):
        return float(retry_after) if math.isfinite(float(retry_after)) else None
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None
