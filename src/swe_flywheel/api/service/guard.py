"""Checks each request before any route sees it: who sent it, and how large and deeply nested its body is."""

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
"""These need no token, because they reveal nothing about the home."""
_BODIES_HELD = 16
"""All bodies in memory together may be this many times the limit on one."""
_PAUSE_SECONDS = 60
_DRAIN_SECONDS = 120
_DRAIN_PAUSE_SECONDS = 5
_MAX_DEPTH = 100
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_DEPTH_CHANGES = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _DEPTH_CHANGES)


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """ASGI middleware that authenticates a request and reads its whole body, within limits, before passing it on.

    With a token, any client that sends it is let in. Without one, only this user's processes are, and no web page.
    """

    def __init__(self, app: ASGIApp, token: bytes, host: str, max_body: int) -> None:
        self._app = app
        self._token = token
        self._host = host.lower()
        self._max_body = max_body
        self._bytes_held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse the request, or hand it to the application."""
        headers = Headers(scope=scope)
        if scope["type"] == "websocket":  # The server limits the size of its messages.
            try:
                self._check_sender(scope, headers)
            except Refusal as refusal:
                await refusal.response()(scope, receive, send)
            else:
                await self._app(scope, receive, send)
            return
        body = bytearray()
        upload = _Upload(receive)
        try:
            self._check_sender(scope, headers)
            self._check_size(int(headers.get("content-length", 0)))
            await self._read_body(upload.receive, body)
            _check_json(body, headers)
        except Refusal as refusal:
            self._bytes_held -= len(body)
            body.clear()
            await _refuse(refusal, upload, send)
        else:
            await self._app(scope, _replaying(bytes(body), receive), send)
        finally:
            self._bytes_held -= len(body)

    def _check_sender(self, scope: Scope, headers: Headers) -> None:
        is_public = scope["path"] in PUBLIC_PATHS and scope.get("method") == "GET"
        if not self._token:
            _check_same_user(scope)
            self._check_not_from_a_web_page(headers, is_public)
        elif not is_public:
            self._check_token(headers)

    def _check_token(self, headers: Headers) -> None:
        scheme, _, sent_token = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(sent_token.strip().encode("latin-1"), self._token)
        if not (matches and scheme.lower() == "bearer"):
            cause = f"send the value of {TOKEN_VARIABLE} as the header Authorization: Bearer TOKEN"
            raise Refusal(401, cause, {"WWW-Authenticate": "Bearer"})

    def _check_not_from_a_web_page(self, headers: Headers, is_public: bool) -> None:
        """Refuse other sites. A page can reach loopback through a browser, under its own name by DNS rebinding."""
        host = headers.get("host", "").lower()
        name = re.sub(r":\d+$", "", host).strip("[]")
        if not (is_loopback(name) or name == self._host):
            raise Refusal(403, f"the Host header must name loopback; for other names, set {TOKEN_VARIABLE}")
        has_other_origin = headers.get("origin", f"http://{host}").lower() != f"http://{host}"
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if not is_public and (has_other_origin or is_cross_site):
            raise Refusal(403, "requests from other sites' pages are refused")

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            limit = f"{self._max_body >> 20} MB"
            raise Refusal(413, f"the body is larger than the limit of {limit}; send less, or raise --max-body-mb")

    async def _read_body(self, receive: Receive, body: bytearray) -> None:
        """Read the request into `body`, checking its size after each chunk, since a chunked body declares none."""
        while True:
            try:
                async with asyncio.timeout(_PAUSE_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, f"no more of the body came for {_PAUSE_SECONDS} seconds") from None
            if message["type"] != "http.request":
                raise Refusal(400, "the body was cut short")
            chunk = message.get("body", b"")
            body += chunk
            self._bytes_held += len(chunk)
            self._check_size(len(body))
            if chunk and self._bytes_held > _BODIES_HELD * self._max_body:
                raise overloaded("too many large requests are waiting")
            if not message.get("more_body"):
                return


class _Upload:
    """A request's incoming messages, and whether its body has ended."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._ended = False

    async def receive(self) -> Message:
        """Return the next message, and note whether it was the last."""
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
    """Send the refusal at once, but end the response only after the request's body has ended.

    Many clients read nothing until they have sent everything. Closing on unread data would reset their connection.
    """
    response = refusal.response()
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    await upload.drain()
    await send({"type": "http.response.body"})


def _check_same_user(scope: Scope) -> None:
    if not scope["client"] or peer_user(scope["client"], scope["server"]) != os.geteuid():
        raise Refusal(403, f"only the user who started the service may call it, unless {TOKEN_VARIABLE} is set")


def _check_json(body: bytearray, headers: Headers) -> None:
    """Refuse a body that is not declared as JSON, or is nested too deeply."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if body and media_type != "application/json":
        raise Refusal(415, "send the body as JSON, with the header Content-Type: application/json")
    if _is_too_deep(body):
        raise Refusal(400, f"stopped parsing the body: its JSON is nested more than {_MAX_DEPTH} levels deep")


def _is_too_deep(body: bytearray) -> bool:
    """Count the nesting without parsing, since a body that the parser just survives would overflow the stack later."""
    brackets = _JSON_STRING.sub(b"", body).translate(None, _NOT_BRACKETS)
    depths = accumulate(map(_DEPTH_CHANGES.__getitem__, brackets))
    return any(map(_MAX_DEPTH.__lt__, depths))  # `map` keeps the loop in C: this runs on the event loop.


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Return a `receive` that first gives the body that was already read."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
