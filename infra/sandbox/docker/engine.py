"""Talking to the Docker engine, and to a container's supervisor."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException
from docker.utils.socket import STDOUT, frames_iter

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.sandbox.wire import GRACE_SECONDS, watchdog
from swe_flywheel.infra.text import one_line


def labels_of(home: Path) -> dict[str, str]:
    return {"swe-flywheel.home": stable_id(str(home))}


@contextmanager
def engine() -> Iterator[Any]:
    try:
        client = docker.from_env(timeout=GRACE_SECONDS)
    except DockerException as error:
        raise SandboxError("no Docker engine answers; start Docker, or set DOCKER_HOST") from error
    with _naming_failures(), closing(client):
        yield client.api


@contextmanager
def _naming_failures() -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise SandboxError(f"the Docker engine failed: {one_line(str(cause))}") from error


class Container:
    """Started and attached to. Closing the connection closes the supervisor's standard input, which ends it."""

    def __init__(self, create: Callable[[Any], str]) -> None:
        with _naming_failures(), ExitStack() as stack:
            api = stack.enter_context(engine())
            container = create(api)
            stack.callback(_remove, api, container)
            attached = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            self._connection: socket.socket = getattr(attached, "_sock", attached)
            stack.callback(self._connection.close)
            stack.callback(attached._response.close)
            api.start(container)
            self._frames, self._stack = frames_iter(attached, tty=False), stack.pop_all()

    def converse(self, request: bytes, wall_seconds: float, until: bytes | None = None) -> tuple[bytes, bytes]:
        reply, complaints = bytearray(), bytearray()
        # The SDK polls with no timeout, so a stuck engine is cut off from outside.
        with _naming_failures(), watchdog(wall_seconds, lambda: self._connection.shutdown(socket.SHUT_RDWR)):
            self._connection.settimeout(wall_seconds + GRACE_SECONDS)
            with suppress(ConnectionError):
                self._connection.sendall(request)
            for stream, data in self._frames:
                (reply if stream == STDOUT else complaints).extend(data)
                if until and reply.endswith(until):
                    break
        return bytes(reply), bytes(complaints)

    def close(self) -> None:
        self._stack.close()


def _remove(api: Any, container: str) -> None:
    with suppress(DockerException):
        api.remove_container(container, force=True, v=True)
    with suppress(DockerException):
        api.wait(container, condition="removed")
