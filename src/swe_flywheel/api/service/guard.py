"""What a request must pass before any route sees it: who sent it, and how large and deep it is."""

import asyncio
import hmac
import ipaddress
import os
import re
from contextlib import suppress
from itertools import accumulate

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from swe_flywheel.api.service.options import TOKEN_VARIABLE
from swe_flywheel.api.service.peers import peer_user
from swe_flywheel.api.service.refusals import Refusal, overloaded

PUBLIC_PATHS = ("/", "/docs", "/health", "/openapi.json")
"""They tell nothing of the home."""
_BODIES_HELD = 16
"""All bodies in memory together may be this many times the limit on one."""
_PAUSE_SECONDS = 60
_DRAIN_SECONDS, _DRAIN_PAUSE_SECONDS = 120, 5
_MAX_DEPTH = 100
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _STEPS)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, token: bytes, host: str, max_body: int) -> None:
        self._app, self._token, self._host, self._max_body = app, token, host.lower(), max_body
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, body, upload = Headers(scope=scope), bytearray(), _Upload(receive)
        try:
            self._check_sender(scope, headers)
            self._check_size(int(headers.get("content-length", 0)))
            await self._read(upload.receive, body)
            if body and headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise Refusal(415, "send the body as JSON, with the header Content-Type: application/json")
            if _is_too_deep(body):
                raise Refusal(400, f"stopped parsing the body: its JSON is nested more than {_MAX_DEPTH} levels deep")
        except Refusal as refusal:
            self._held -= len(body)
            body.clear()
            await _refuse(refusal, upload, send)
        else:
            await self._app(scope, _replaying(bytes(body), receive), send)
        finally:
            self._held -= len(body)

    def _check_sender(self, scope: Scope, headers: Headers) -> None:
        public = scope["path"] in PUBLIC_PATHS and scope["method"] == "GET"
        if not self._token:
            if not scope["client"] or peer_user(scope["client"], scope["server"]) != os.geteuid():
                raise Refusal(403, f"only the user who started the service may call it, unless {TOKEN_VARIABLE} is set")
            return self._check_local(headers, public)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        if not (public or (matches and scheme.lower() == "bearer")):
            cause = f"send the value of {TOKEN_VARIABLE} as the header Authorization: Bearer TOKEN"
            raise Refusal(401, cause, {"WWW-Authenticate": "Bearer"})

    def _check_local(self, headers: Headers, public: bool) -> None:
        """A web page can reach loopback through its reader's browser, under its own name if it rebinds that."""
        host = headers.get("host", "").lower()
        name = re.sub(r":\d+$", "", host).strip("[]")
        if not (is_loopback(name) or name == self._host):
            raise Refusal(403, f"the Host header must name loopback; for other names, set {TOKEN_VARIABLE}")
        foreign = headers.get("origin", f"http://{host}").lower() != f"http://{host}"
        if not public and (foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")):
            raise Refusal(403, "requests from other sites' pages are refused")

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            limit = f"{self._max_body >> 20} MB"
            raise Refusal(413, f"the body is larger than the limit of {limit}; send less, or raise --max-body-mb")

    async def _read(self, receive: Receive, body: bytearray) -> None:
        """Counts as it goes, since a chunked body declares no size."""
        while True:
            try:
                async with asyncio.timeout(_PAUSE_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, f"no more of the body came for {_PAUSE_SECONDS} seconds") from None
            if message["type"] != "http.request":
                raise Refusal(400, "the body was cut short")
            body += (chunk := message.get("body", b""))
            self._held += len(chunk)
            self._check_size(len(body))
            if chunk and self._held > _BODIES_HELD * self._max_body:
                raise overloaded("too many large requests are waiting")
            if not message.get("more_body"):
                return


class _Upload:
    """A request's incoming messages, and whether its body has ended."""

    def __init__(self, receive: Receive) -> None:
        self._receive, self._ended = receive, False

    async def receive(self) -> Message:
        message = await self._receive()
        self._ended = not message.get("more_body")
        return message

    async def drain(self) -> None:
        """Discard the rest of the body, unless the client stops sending or never does."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while not self._ended:
                    await asyncio.wait_for(self.receive(), _DRAIN_PAUSE_SECONDS)


async def _refuse(refusal: Refusal, upload: _Upload, send: Send) -> None:
    """Answer at once, but end the answer only after the body has.

    Many clients read nothing until they have sent everything. Closing on unread data would reset their connection.
    """
    answer = refusal.answer()
    await send({"type": "http.response.start", "status": answer.status_code, "headers": answer.raw_headers})
    await send({"type": "http.response.body", "body": answer.body, "more_body": True})
    await upload.drain()
    await send({"type": "http.response.body"})


def _is_too_deep(body: bytearray) -> bool:
    """Counted without parsing, since a body that the parser just survives would overflow the stack later."""
    brackets = _JSON_STRING.sub(b"", body).translate(None, _NOT_BRACKETS)
    return any(map(_MAX_DEPTH.__lt__, accumulate(map(_STEPS.__getitem__, brackets))))


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
