"""What stands between a request and Prefect's application."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RETRIES = 40
_LONGEST_PAUSE = 0.25


class RetryWhenBusy:
    """Repeats a request that is answered with 503.

    SQLite refuses a transaction that reads and then writes if another has written meanwhile. Prefect rolls it back and
    answers 503. Its Python client then asks again, but its UI shows an error.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received: list[Message] = []
        for _ in range(_RETRIES):
            if await self._answer_unless_busy(scope, _replaying(received, receive), send):
                return
            await asyncio.sleep(random.uniform(0, _LONGEST_PAUSE))
        await self._app(scope, _replaying(received, receive), send)

    async def _answer_unless_busy(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Pass a request on, and send its answer unless that is 503. Tell whether it was sent."""
        is_busy = False

        async def send_unless_busy(message: Message) -> None:
            nonlocal is_busy
            is_busy = is_busy or message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
            if not is_busy:
                await send(message)

        try:
            await self._app(dict(scope), receive, send_unless_busy)
        except Exception:  # Starlette raises the cause after it has answered.
            if not is_busy:
                raise
        return not is_busy


def _replaying(received: list[Message], receive: Receive) -> Receive:
    """Return a `receive` that first gives the messages of earlier tries, and adds new ones to them."""
    earlier = list(received)

    async def replay() -> Message:
        if earlier:
            return earlier.pop(0)
        message = await receive()
        received.append(message)
        return message

    return replay


class RunBeforeFirstUse:
    """Runs `prepare` once, before the first request whose path starts with `prefix`."""

    def __init__(self, app: ASGIApp, prefix: str, prepare: Callable[[], Awaitable[None]]) -> None:
        self._app = app
        self._prefix = prefix
        self._prepare = prepare
        self._is_prepared = False
        self._lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith(self._prefix):
            async with self._lock:
                if not self._is_prepared:
                    await self._prepare()
                    self._is_prepared = True
        await self._app(scope, receive, send)
