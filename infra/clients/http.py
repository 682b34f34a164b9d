"""JSON over HTTP to a model's server, with retries and a rate limit. The key never shows in an error."""

import os
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import requests

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.text import one_line, without_credentials

UNIX_SCHEME = "http+unix://"
"""The host of such a URL is the quoted path of a Unix socket."""
_PASSING = (408, 429, 500, 502, 503, 504, 529)
_LONGEST_WAIT_SECONDS = 120


class Refused(FlywheelError):
    status, text = 0, ""


class HttpResponse(NamedTuple):
    document: Any
    """None if it is not JSON."""
    seconds: float
    """Of the try that worked, with no waiting."""


class Client:
    def __init__(
        self,
        url: str,
        key_variable: str,
        section: str,
        per_minute: float | None = None,
        retries: int = 4,
        timeout: float = 600,
    ) -> None:
        self.url, self._section, self._retries, self._timeout = url, section, retries, timeout
        self._key = os.environ.get(key_variable, "").strip()
        self._gap, self._next, self._lock = 60 / per_minute if per_minute else 0.0, 0.0, threading.Lock()

    def request(self, path: str, body: dict[str, Any] | None = None) -> HttpResponse:
        for tries in range(self._retries):
            try:
                if (answer := self._send(path, body)).status_code not in _PASSING:
                    return self._read(answer)
                asked = answer.headers.get("Retry-After", "")
            except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError):
                asked = ""
            except requests.RequestException as error:
                raise self.failed(str(error)) from None
            self._pause(int(asked) if asked.isdecimal() else 2**tries - 1)
        try:
            return self._read(self._send(path, body))
        except requests.RequestException as error:
            raise self.failed(str(error)) from None

    def text(self, path: str) -> str:
        """In one try. Empty if that fails."""
        with suppress(requests.RequestException):
            return answer.text if (answer := self._send(path, None)).ok else ""
        return ""

    def failed(self, cause: str) -> Refused:
        said = without_credentials(f"{self.url} failed ({cause})")
        said = said.replace(self._key, "...") if self._key else said
        return Refused(f"the model at {one_line(said, 400)}; check the [{self._section}] settings")

    def _pause(self, seconds: float) -> None:
        """For every thread, since the limit that one has met is the account's."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + min(seconds, _LONGEST_WAIT_SECONDS))

    def _send(self, path: str, body: dict[str, Any] | None) -> requests.Response:
        with self._lock:
            turn = max(self._next, time.monotonic())
            self._next = turn + self._gap
        time.sleep(max(0, turn - time.monotonic()))
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        with requests.Session() as session:
            session.trust_env = urlsplit(self.url).hostname != "127.0.0.1"
            if self.url.startswith(UNIX_SCHEME):
                from docker.transport.unixconn import UnixHTTPAdapter

                session.trust_env = False
                session.mount(UNIX_SCHEME, UnixHTTPAdapter(unquote(urlsplit(self.url).netloc), int(self._timeout)))
            method = "GET" if body is None else "POST"
            return session.request(method, f"{self.url}/{path}", json=body, headers=headers, timeout=self._timeout)

    def _read(self, answer: requests.Response) -> HttpResponse:
        if not answer.ok:
            refusal = self.failed(f"status {answer.status_code}: {answer.text}")
            refusal.status, refusal.text = answer.status_code, answer.text
            raise refusal
        try:
            return HttpResponse(answer.json(), answer.elapsed.total_seconds())
        except (ValueError, RecursionError):
            return HttpResponse(None, answer.elapsed.total_seconds())
