"""Run a job in a Docker container. Its code is mounted, so the image needs only the libraries."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from swe_flywheel.infra.jobs.process import Ended, Launch, await_end, throttled
from swe_flywheel.infra.progress import say

_CODE_FOLDER = "/opt/flywheel"
_SHARED_MEMORY = "16g"
_INHERITED_PREFIXES = ("HF_", "NCCL_", "FLYWHEEL_DTYPE", "OMP_")


@contextmanager
def in_container(launch: Launch) -> Iterator[Ended]:
    """Start a job in a container of `launcher.image`, and yield its `Ended`. Remove the container afterwards."""
    from docker.errors import DockerException, NotFound

    from swe_flywheel.infra.sandbox.docker.engine import engine

    def ended() -> str | None:
        with suppress(NotFound):
            if api.inspect_container(container)["State"]["Running"]:
                return None
        return "in its container"

    with engine() as api:
        try:
            api.inspect_image(launch.settings.image)
        except NotFound:
            say(f"Pulling {launch.settings.image}")
            api.pull(launch.settings.image)
        container = _create_container(api, launch)
        try:
            api.start(container)
            try:
                yield throttled(ended)
            finally:
                await_end(ended)
        finally:
            with suppress(DockerException):
                api.remove_container(container, force=True)


def _create_container(api: Any, launch: Launch) -> Any:
    """Create the job's container. Its folder, inputs and the model cache are mounted at the host's own paths."""
    from docker.types import DeviceRequest, Mount

    settings = launch.settings
    package = launch.module.rpartition(".")[0]
    hub = Path(os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface").absolute()
    caches = dict.fromkeys([hub, Path(os.environ.get("HF_HUB_CACHE") or hub).absolute()])
    for folder in caches:
        folder.mkdir(parents=True, exist_ok=True)
    code = Path(importlib.import_module(package).__path__[0]).resolve()
    inputs = dict.fromkeys(map(os.path.abspath, [*map(str, launch.inputs), *settings.mounts]))
    mounts = [Mount(path, path, "bind", read_only=True) for path in inputs]
    mounts += [Mount(str(path), str(path), "bind") for path in (launch.folder, *caches)]
    mounts.append(Mount(f"{_CODE_FOLDER}/{package.replace('.', '/')}", str(code), "bind", read_only=True))
    gpus = [DeviceRequest(device_ids=list(map(str, settings.gpus)), capabilities=[["gpu"]])] if settings.gpus else None
    variables = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED_PREFIXES)}
    variables |= launch.variables() | {
        "PYTHONPATH": _CODE_FOLDER,
        "HF_HOME": str(hub),
        "HOME": "/tmp",
        "USER": "flywheel",
    }
    return api.create_container(
        settings.image,
        [settings.python or "python3", *launch.arguments()],
        entrypoint=["sh", "-c", 'exec "$@" >> job.log 2>&1', "sh"],
        environment=variables,
        working_dir=str(launch.folder),
        user=f"{os.getuid()}:{os.getgid()}",
        labels={"swe-flywheel.job": launch.folder.name},
        host_config=api.create_host_config(
            mounts=mounts, device_requests=gpus, shm_size=_SHARED_MEMORY, auto_remove=True
        ),
    )
