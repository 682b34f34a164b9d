"""The sandbox made of a Docker container, with no added privileges."""

import io
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException, ImageNotFound
from docker.types import LogConfig, Mount
from docker.utils.socket import STDOUT, frames_iter

from swe_flywheel.infra.errors import FlywheelError, SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.protocol import OLDEST_PYTHON, SYSTEM_PATH, USER_ID, Command, Limits, Result
from swe_flywheel.infra.sandbox.proxy import GUEST_SOCKET, proxy_to
from swe_flywheel.infra.sandbox.wire import GRACE_SECONDS, decode_reply, encode_request, watchdog
from swe_flywheel.infra.text import one_line

_LABEL = "swe-flywheel.home"
_OFFICIAL_PYTHON = re.compile(r"((?:.+/)?python:)3\.\d+(?:\.\d+)?(-.+)?")
_NEWEST_PYTHON = 14


class DockerSandbox:
    name = "docker"
    python = "python3"

    def __init__(self, home: Path, image: str) -> None:
        self._home, self._name, self._labels = home, image, {_LABEL: stable_id(str(home))}
        with _engine() as api:
            found = _find_image(api, image)
        self._image: str = found["Id"]
        self.runtime = stable_id("docker", self._image)
        declared = dict(pair.partition("=")[::2] for pair in (found.get("Config") or {}).get("Env") or ())
        self.variables = {"PATH": SYSTEM_PATH} | {name: value for name, value in declared.items() if name != "HOME"}

    @cached_property
    def version(self) -> str:
        code = "import sys; print('%d.%d' % sys.version_info[:2])"
        command = Command([self.python, "-S", "-c", code], Limits(20, 60, 256, 16, 16), variables=self.variables)
        return self.run(command).output.decode(errors="replace").strip()

    def versions(self) -> list[str]:
        """Python's official images differ only in their tag."""
        official = _OFFICIAL_PYTHON.fullmatch(self._name)
        return [self.version, *(f"3.{minor}" for minor in range(OLDEST_PYTHON, _NEWEST_PYTHON + 1) if official)]

    def variant(self, python: str | None, image: str | None = None, dockerfile: str | None = None) -> "DockerSandbox":
        if image or dockerfile:
            return _opened(self._home, _built_image(dockerfile) if dockerfile else str(image))
        if python in (None, self.version):
            return self
        if not (official := _OFFICIAL_PYTHON.fullmatch(self._name)):
            raise FlywheelError(f"the image {self._name} has no Python {python}; give the source a recipe.image")
        return _opened(self._home, f"{official[1]}{python}{official[2] or ''}")

    def run(self, command: Command) -> Result:
        # A Unix socket cannot cross into Docker Desktop's virtual machine, so there a build gets a bridge.
        bridged = bool(command.hosts) and sys.platform != "linux"
        if bridged and command.logins:
            raise FlywheelError("an index that needs a login can be used only from Linux")
        with proxy_to(frozenset() if bridged else command.hosts, command.logins) as proxy, _engine() as api:
            request = encode_request(command, GUEST_SOCKET if proxy else None, limit_forks=False)
            container = self._create(api, command, {**command.read_only, **proxy}, bridged)
            try:
                reply, complaints = _converse(api, container, request, command.limits.wall_seconds)
            finally:
                with suppress(DockerException):
                    api.remove_container(container, force=True, v=True)
                with suppress(DockerException):
                    api.wait(container, condition="removed")
        return decode_reply(reply, complaints, self.name)

    def _create(self, api: Any, command: Command, read_only: dict[str, Path], bridged: bool) -> str:
        limits = command.limits
        # The supervisor enforces the caps and names them. The engine's stand a little further out.
        memory = f"{2 * limits.memory_mb + limits.disk_mb + 256}m"
        scratch = f"rw,exec,nosuid,nodev,mode=1777,size={limits.disk_mb}m"
        host_config = api.create_host_config(
            auto_remove=True,
            cap_drop=["ALL"],
            init=False,
            log_config=LogConfig(type="none"),
            mem_limit=memory,
            memswap_limit=memory,
            mounts=[Mount(path, str(source), "bind", read_only=True) for path, source in read_only.items()],
            network_mode="bridge" if bridged else "none",
            pids_limit=limits.processes + 8,
            read_only=True,
            security_opt=["no-new-privileges"],
            tmpfs=dict.fromkeys(command.scratch, scratch),
        )
        supervisor = Path(__file__).with_name("supervisor.py").read_text()
        created = api.create_container(
            self._image,
            entrypoint=[self.python, "-I", "-S", "-X", "utf8", "-c", supervisor],
            host_config=host_config,
            hostname="sandbox",
            labels=self._labels,
            stdin_open=True,
            use_config_proxy=False,
            user=f"{USER_ID}:{USER_ID}",
            working_dir="/",
        )
        return str(created["Id"])


@cache
def _opened(home: Path, image: str) -> DockerSandbox:
    return DockerSandbox(home, image)


@cache
def _built_image(dockerfile: str) -> str:
    """Built with no context, so that no copy of the repository can end up in it."""
    tag = f"swe-flywheel-recipe:{stable_id(dockerfile)}"
    with _engine() as api:
        with suppress(ImageNotFound):
            api.inspect_image(tag)
            return tag
        say(f"Building the image {tag}")
        for event in api.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True, forcerm=True, decode=True):
            if "error" in event:
                raise FlywheelError(f"the Dockerfile does not build: {one_line(event['error'])}")
    return tag


def remove_containers(home: Path) -> int:
    """Remove what a killed command left between creating a container and starting it."""
    with _engine() as api:
        filters = {"label": f"{_LABEL}={stable_id(str(home))}", "status": ["created", "exited", "dead"]}
        left = api.containers(all=True, filters=filters)
        for container in left:
            api.remove_container(container["Id"], force=True, v=True)
    return len(left)


@contextmanager
def _engine() -> Iterator[Any]:
    try:
        client = docker.from_env(timeout=GRACE_SECONDS)
    except DockerException as error:
        raise SandboxError("no Docker engine answers; start Docker, or set DOCKER_HOST") from error
    try:
        with closing(client):
            yield client.api
    except (DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise SandboxError(f"the Docker engine failed: {one_line(str(cause))}") from error


def check_image(image: str) -> bool:
    """Whether the engine has the image, without pulling it. Raises if it could not be pulled either."""
    with _engine() as api:
        with suppress(ImageNotFound):
            return bool(api.inspect_image(image))
        with _pulling(image):
            api.inspect_distribution(image)
    return False


@contextmanager
def _pulling(image: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        mend = "set sandbox.image or FLYWHEEL_SANDBOX_IMAGE to an image with python3 and its venv module"
        raise SandboxError(f"cannot pull the base image {image}; {mend}") from error


def _find_image(api: Any, image: str) -> Any:
    with suppress(ImageNotFound):
        return api.inspect_image(image)
    say(f"Pulling the image {image}")
    with _pulling(image):
        api.pull(image)
        return api.inspect_image(image)


def _converse(api: Any, container: str, request: bytes, wall_seconds: float) -> tuple[bytes, bytes]:
    attached = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    connection: socket.socket = getattr(attached, "_sock", attached)
    reply, complaints = bytearray(), bytearray()
    # Closing the connection closes the supervisor's standard input, which ends the container.
    with closing(connection), closing(attached._response):
        connection.settimeout(wall_seconds + GRACE_SECONDS)
        api.start(container)
        with suppress(ConnectionError):
            connection.sendall(request)
        # The SDK polls with no timeout, so a stuck engine is cut off from outside.
        with watchdog(wall_seconds, lambda: connection.shutdown(socket.SHUT_RDWR)):
            for stream, data in frames_iter(attached, tty=False):
                (reply if stream == STDOUT else complaints).extend(data)
    return bytes(reply), bytes(complaints)
