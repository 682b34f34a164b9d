"""One episode's gateway: an HTTP server on a Unix socket, which holds each request until the episode answers it."""

import hmac
import json
import queue
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from swe_flywheel.environments.guest.agent.harness import END_PATH
from swe_flywheel.infra.sandbox.proxy import socket_for_guest
from swe_flywheel.infra.text import one_line
from swe_flywheel.trainer.agents.harness import anthropic_api, openai_api
from swe_flywheel.trainer.agents.harness.chat import Answer, ChatRequest

_APIS = {"/v1/chat/completions": openai_api, "/v1/messages": anthropic_api}
# The policy's own commands can reach the socket, so what it may hold of our memory is bounded.
_MAX_BODY_BYTES = 4 << 20
_MAX_CONNECTIONS = 32


class Pending(NamedTuple):
    """A request, and where to put its answer."""

    request: ChatRequest
    answer: Future[Answer]


class _Refusal(Exception):
    """Its arguments are an HTTP status and the cause."""


class Gateway:
    """Takes the requests that carry its `key`."""

    def __init__(self) -> None:
        self.key = f"flywheel-{secrets.token_hex(16)}"
        self.requests: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        """In the order of their coming. The episode puts None there when no more can come."""
        self.last_refusal = ""
        self._ended = threading.Event()
        self._unanswered: set[Future[Answer]] = set()
        self._connections = threading.Semaphore(_MAX_CONNECTIONS)

    @contextmanager
    def serving(self) -> Iterator[Path]:
        """Serve during the block, and yield the socket's path."""
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self) -> None:
                if gateway._connections.acquire(blocking=False):
                    try:
                        with suppress(OSError):
                            super().handle()
                    finally:
                        gateway._connections.release()

            def do_POST(self) -> None:
                gateway._respond(self)

            do_GET = do_POST

            def log_message(self, format: str, *arguments: object) -> None:
                """Log nothing."""

        with socket_for_guest(Handler) as path:
            try:
                yield path
            finally:
                self.end()

    def end(self) -> None:
        """Refuse every request from now on, and tell the sandbox to end the harness."""
        self._ended.set()
        for answer in self._unanswered.copy():
            answer.cancel()

    def _respond(self, client: BaseHTTPRequestHandler) -> None:
        status = 200
        try:
            kind, body = self._answer(client)
        except _Refusal as refusal:
            status, cause = refusal.args
            self.last_refusal = cause
            # Both APIs' clients can read this form.
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": cause}}
            kind, body = "application/json", json.dumps(error)
        client.send_response(status)
        client.send_header("Content-Type", kind)
        client.send_header("Content-Length", str(len(body)))  # It is ASCII.
        client.end_headers()
        client.wfile.write(body.encode())

    def _answer(self, client: BaseHTTPRequestHandler) -> tuple[str, str]:
        """Return the media type and the body of the response."""
        if client.path == END_PATH:
            self._ended.wait()
            return "text/plain", ""
        length = client.headers.get("Content-Length", "0")
        if not (length.isascii() and length.isdigit() and len(length) < 10 and int(length) <= _MAX_BODY_BYTES):
            raise _Refusal(413, f"a request needs a Content-Length of at most {_MAX_BODY_BYTES >> 20} MB")
        body = client.rfile.read(int(length))
        keys = client.headers.get("X-Api-Key", ""), client.headers.get("Authorization", "").removeprefix("Bearer ")
        if not any(hmac.compare_digest(key.encode(), self.key.encode()) for key in keys):
            raise _Refusal(401, "the key is not this episode's; use OPENAI_API_KEY or ANTHROPIC_API_KEY")
        if not (api := _APIS.get(client.path.partition("?")[0])):
            raise _Refusal(404, f"the gateway has only {' and '.join(_APIS)}, not {one_line(client.path, 100)}")
        try:
            request = api.read_request(body)
        except ValidationError as error:
            first = error.errors()[0]
            raise _Refusal(400, one_line(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 300)) from None
        answer = self._wait_for_answer(request)
        if request.streams:
            return "text/event-stream", "".join(f"{event}\n\n" for event in api.events(request, answer))
        return "application/json", json.dumps(api.response(request, answer))

    def _wait_for_answer(self, request: ChatRequest) -> Answer:
        answer: Future[Answer] = Future()
        self._unanswered.add(answer)
        try:
            if self._ended.is_set():
                raise CancelledError
            self.requests.put(Pending(request, answer))
            return answer.result()
        except CancelledError:
            raise _Refusal(400, "the episode is over") from None
        finally:
            self._unanswered.discard(answer)
