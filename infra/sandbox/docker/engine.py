"""Talk to the Docker engine, and to a container's supervisor."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.sandbox.docker import sdk_internals
from swe_flywheel.infra.sandbox.wire import GRACE_SECONDS, watchdog
from swe_flywheel.infra.text import one_line


def labels_of(home: Path) -> dict[str, str]:
    """Return the labels that mark a container as this home's."""
    return {"swe-flywheel.home": stable_id(str(home))}


@contextmanager
def engine() -> Iterator[Any]:
    """Connect to the Docker engine and yield its low-level API. The engine's failures become `SandboxError`."""
    try:
        client = docker.from_env(timeout=GRACE_SECONDS)
    except DockerException as error:
        raise SandboxError("no Docker engine answers", advice="start Docker, or set DOCKER_HOST") from error
    with _as_sandbox_errors(), closing(client):
        yield client.api


@contextmanager
def _as_sandbox_errors() -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise SandboxError(f"the Docker engine failed: {one_line(str(cause))}") from error


class Container:
    """A `Connection` to a running container.

    Closing the connection closes the supervisor's standard input, which ends it.
    """

    def __init__(self, create: Callable[[Any], str]) -> None:
        with _as_sandbox_errors(), ExitStack() as stack:
            api = stack.enter_context(engine())
            container = create(api)
            stack.callback(_remove, api, container)
            attached = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            self._connection = sdk_internals.raw_socket(attached)
            stack.callback(self._connection.close)
            stack.callback(sdk_internals.close_response, attached)
            api.start(container)
            self._connection.settimeout(None)
            self._errors = bytearray()
            self._output = sdk_internals.read_output(attached)
            self._cleanup = stack.pop_all()

    def exchange(self, request: bytes, wall_seconds: float, until: bytes | None = None) -> tuple[bytes, bytes]:
        """Send a request, and return standard output and error once they end, or once the output ends with `until`."""
        stdout = bytearray()
        with watchdog(wall_seconds, self.abort):
            self.send(request)
            while not (until and stdout.endswith(until)) and (data := self.receive()):
                stdout += data
        return bytes(stdout), self.errors()

    def send(self, data: bytes) -> None:
        """Write to its standard input."""
        with _as_sandbox_errors(), suppress(ConnectionError):
            self._connection.sendall(data)

    def receive(self) -> bytes:
        """Wait for some of its standard output. No bytes mean that it has gone."""
        with _as_sandbox_errors():
            for is_stdout, data in self._output:
                if is_stdout:
                    return data
                self._errors += data
        return b""

    def errors(self) -> bytes:
        """Return the standard error that has come so far."""
        return bytes(self._errors)

    def abort(self) -> None:
        """Cut the connection. The SDK polls with no timeout, so this is the only way out of a stuck engine."""
        self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Disconnect, remove the container, and wait until it is gone."""
        self._cleanup.close()


def _remove(api: Any, container: str) -> None:
    with suppress(DockerException):
        api.remove_container(container, force=True, v=True)
    with suppress(DockerException):
        api.wait(container, condition="removed")
