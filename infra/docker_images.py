"""Build and push images, and run containers with a writable root, for tasks that go to or come from other tools."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from docker.errors import DockerException, ImageNotFound, NotFound
from requests import RequestException

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.docker.engine import engine, labels_of
from swe_flywheel.infra.text import one_line

_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]
"""What root needs to hand files and work to another user. These are fewer than Docker's default."""
_LOG_LINES = 5000


def has_image(name: str) -> bool:
    """Return whether the engine has an image, without pulling it."""
    with engine() as api, suppress(ImageNotFound):
        return bool(api.inspect_image(name))
    return False


def build_image(context: bytes, name: str, network: bool) -> None:
    """Build and tag an image from a context that is given as a tar file. Raise if the build fails."""
    options = {"rm": True, "forcerm": True, "decode": True, "network_mode": None if network else "none"}
    with engine() as api:
        events = api.build(
            fileobj=io.BytesIO(context), custom_context=True, tag=name, use_config_proxy=False, **options
        )
        _raise_on_error(events, f"the image {name} does not build")


def push_image(name: str) -> None:
    """Push an image to its registry. Raise if that fails."""
    with engine() as api:
        _raise_on_error(api.push(name, stream=True, decode=True), f"cannot push {name}; is `docker login` done")


def _raise_on_error(events: Iterable[dict[str, Any]], failure: str) -> None:
    """Read the engine's stream of events to its end. If one is an error, raise it after the words `failure`."""
    for event in events:
        if "error" in event:
            raise FlywheelError(f"{failure}: {one_line(event['error'])}")


class TemporaryContainer(NamedTuple):
    """A container that has been created for one use, and not yet started."""

    api: Any
    id: str

    @property
    def working_folder(self) -> str:
        """The image's working directory."""
        return str(self.api.inspect_container(self.id)["Config"]["WorkingDir"])

    def run(self, archive: bytes, seconds: float) -> tuple[int, str]:
        """Unpack a tar file at the root and run the container. Return its status and the end of its output."""
        self.api.put_archive(self.id, "/", archive)
        self.api.start(self.id)
        try:
            status = self.api.wait(self.id, timeout=seconds)["StatusCode"]
        except RequestException:
            raise FlywheelError(f"the container did not finish in {seconds:g} s") from None
        return status, self.api.logs(self.id, tail=_LOG_LINES).decode(errors="replace")

    def read(self, folder: str, limit: int) -> bytes:
        """Return one of the container's folders as a tar file. Raise if that is larger than `limit` bytes."""
        archive = bytearray()
        try:
            for chunk in self.api.get_archive(self.id, f"{folder}/.")[0]:
                archive += chunk
                if len(archive) > limit:
                    raise FlywheelError(f"{folder} is larger than the limit of {limit >> 20} MB")
        except NotFound:
            raise FlywheelError(f"the image has no folder {folder}") from None
        return bytes(archive)


@contextmanager
def temporary_container(image: str, home: Home, line: str) -> Iterator[TemporaryContainer]:
    """Create a container that will run the shell command `line`, and remove it after the block.

    It runs as root, with no network and none of the host's files.
    """
    limits = home.settings.sandbox
    with engine() as api:
        if not has_image(image):
            api.pull(image)
        host_config = api.create_host_config(
            cap_add=_CAPABILITIES,
            cap_drop=["ALL"],
            log_config={"type": "json-file", "config": {"max-size": "16m"}},
            mem_limit=f"{limits.memory_mb + 512}m",
            network_mode="none",
            pids_limit=limits.processes + 8,
            security_opt=["no-new-privileges"],
        )
        options = {"host_config": host_config, "labels": labels_of(home.path), "use_config_proxy": False}
        created = api.create_container(image, entrypoint=["sh", "-c", line], user="root", **options)["Id"]
        try:
            yield TemporaryContainer(api, created)
        finally:
            with suppress(DockerException):
                api.remove_container(created, force=True, v=True)
