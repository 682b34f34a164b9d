"""The sandbox made of a Docker container, with no added privileges."""

import io
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from docker.errors import DockerException, ImageNotFound
from docker.types import LogConfig, Mount

from swe_flywheel.infra.errors import FlywheelError, SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox import inside
from swe_flywheel.infra.sandbox.docker.engine import Container, engine, labels_of
from swe_flywheel.infra.sandbox.docker.prestarting import PrestartingWorker, session_container
from swe_flywheel.infra.sandbox.inside.supervisor import MODULES, READY, SESSION_MODULES
from swe_flywheel.infra.sandbox.protocol import (
    OLDEST_PYTHON,
    SYSTEM_PATH,
    TRIAL_LIMITS,
    USER_ID,
    Command,
    Connection,
    Result,
)
from swe_flywheel.infra.sandbox.proxy import GUEST_SOCKET, proxy_to
from swe_flywheel.infra.sandbox.wire import decode_reply, encode_request
from swe_flywheel.infra.sandbox.workers import run_warm
from swe_flywheel.infra.text import one_line

_OFFICIAL_PYTHON = re.compile(r"((?:.+/)?python:)3\.\d+(?:\.\d+)?(-.+)?")
_NEWEST_PYTHON = 14
_SUPERVISOR_MODULES = MODULES[: MODULES.index("supervisor") + 1]


class DockerSandbox:
    """A `Sandbox` that runs each command in a new container of one image, which is pulled if it is missing."""

    name = "docker"
    python = "python3"

    def __init__(self, home: Path, image: str) -> None:
        self._home = home
        self.image = image
        self._labels = labels_of(home)
        with engine() as api:
            description = _inspect_or_pull(api, image)
        self._image_id: str = description["Id"]
        self.runtime = stable_id("docker", self._image_id)
        self.variables = {"PATH": SYSTEM_PATH}
        for assignment in (description.get("Config") or {}).get("Env") or ():
            name, _, value = assignment.partition("=")
            if name != "HOME":
                self.variables[name] = value

    @cached_property
    def version(self) -> str:
        """The version of the image's `python3`, as `3.N`."""
        code = "import sys; print('%d.%d' % sys.version_info[:2])"
        command = Command([self.python, "-S", "-c", code], TRIAL_LIMITS, variables=self.variables)
        return self.run(command).output.decode(errors="replace").strip()

    def versions(self) -> list[str]:
        """List the image's version of Python. For an official Python image, add those that another tag gives."""
        if not _OFFICIAL_PYTHON.fullmatch(self.image):
            return [self.version]
        return [self.version, *(f"3.{minor}" for minor in range(OLDEST_PYTHON, _NEWEST_PYTHON + 1))]

    def variant(self, python: str | None, image: str | None = None, dockerfile: str | None = None) -> "DockerSandbox":
        """Return a sandbox on the given Dockerfile or image, or else on the official image of that Python."""
        if dockerfile:
            return _open_cached(self._home, _build_recipe_image(dockerfile))
        if image:
            return _open_cached(self._home, image)
        if python in (None, self.version):
            return self
        if not (official := _OFFICIAL_PYTHON.fullmatch(self.image)):
            raise FlywheelError(f"the image {self.image} has no Python {python}; give the source a recipe.image")
        return _open_cached(self._home, f"{official[1]}{python}{official[2] or ''}")

    def run(self, command: Command) -> Result:
        """Run a command from its warm parent if possible, and otherwise in a new container."""
        if result := run_warm((self.runtime, self._home), command, self._start_worker):
            return result
        # A Unix socket cannot cross into Docker Desktop's virtual machine, so there a build gets a bridge.
        bridged = bool(command.hosts) and sys.platform != "linux"
        if bridged and command.logins:
            raise FlywheelError("an index that needs a login can be used only from Linux")
        with proxy_to(frozenset() if bridged else command.hosts, command.logins) as proxy:
            request = encode_request(command, {"limit_forks": False}, GUEST_SOCKET if proxy else None)
            with closing(Container(lambda api: self._create_container(api, command, proxy, bridged))) as container:
                return decode_reply(*container.exchange(request, command.limits.wall_seconds), self.name)

    def start_session(self, shell: Command) -> tuple[Connection, bytes]:
        """Take a container that lasts. One that was started ahead must not show a build that has been replaced."""
        mounts = tuple((path, source, _changed_at(source)) for path, source in shell.read_only.items())
        kind = self.runtime, self._home, mounts, shell.limits, tuple(shell.scratch)
        empty = replace(shell, files={})
        create = partial(self._create_container, command=empty, proxy={}, bridged=False, modules=SESSION_MODULES)
        request = encode_request(shell, {"limit_forks": False, "session": True})
        return session_container(kind, partial(Container, create)), request

    def _start_worker(self, first: Command) -> PrestartingWorker:
        """Start the worker that keeps containers waiting with this command's parent loaded."""
        assert first.parent
        parent = replace(first, argv=first.parent.argv, files=first.parent.files)

        def start() -> Container:
            container = Container(lambda api: self._create_container(api, parent, {}, bridged=False))
            with ExitStack() as unless_ready:
                unless_ready.callback(container.close)
                stdout, _ = container.exchange(encode_request(parent, {"parent": True}), 0, until=READY)
                if stdout != READY:
                    raise SandboxError("the warm parent did not start")
                unless_ready.pop_all()
            return container

        return PrestartingWorker(start)

    def _create_container(
        self,
        api: Any,
        command: Command,
        proxy: Mapping[str, Path],
        bridged: bool,
        modules: tuple[str, ...] = _SUPERVISOR_MODULES,
    ) -> str:
        """Create a container that runs the last of `modules`, with the command's mounts and limits. Return its id."""
        limits = command.limits
        read_only = {**command.read_only, **proxy}
        # The engine's limits are a little looser, so that the supervisor meets its own first and can name them.
        memory = f"{2 * limits.memory_mb + limits.disk_mb + 256}m"
        # The sandbox's user owns these folders, because git refuses a repository in a folder of someone else's.
        scratch = f"rw,exec,nosuid,nodev,mode=1777,uid={USER_ID},gid={USER_ID}"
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
            tmpfs={path: f"{scratch},size={size}m" for path, size in command.scratch_mb.items()},
        )
        created = api.create_container(
            self._image_id,
            entrypoint=[self.python, "-I", "-S", "-X", "utf8", "-c", _as_one_program(modules)],
            host_config=host_config,
            hostname="sandbox",
            labels=self._labels,
            stdin_open=True,
            use_config_proxy=False,
            user=f"{USER_ID}:{USER_ID}",
            working_dir="/",
        )
        return str(created["Id"])


def _changed_at(path: Path) -> int | None:
    with suppress(OSError):  # The engine will name a missing one.
        return path.stat().st_ctime_ns
    return None


@cache
def _as_one_program(names: tuple[str, ...]) -> str:
    """Return a program that loads these modules and runs the last, since the engine may not see our files."""
    sources = {name: Path(inside.__file__).with_name(f"{name}.py").read_text() for name in names}
    return (
        "import sys\n"
        "package = sys.modules['flywheel_sandbox'] = type(sys)('flywheel_sandbox')\n"
        f"for name, source in {sources!r}.items():\n"
        "    setattr(package, name, module := type(sys)(name))\n"
        "    sys.modules[f'{package.__name__}.{name}'] = module\n"
        "    module.__package__ = package.__name__\n"
        "    exec(source, vars(module))\n"
        "module.main()\n"
    )


@cache
def _open_cached(home: Path, image: str) -> DockerSandbox:
    return DockerSandbox(home, image)


@cache
def _build_recipe_image(dockerfile: str) -> str:
    """Build a recipe's Dockerfile and return the tag. It gets no context, so the repository cannot end up in it."""
    tag = f"swe-flywheel-recipe:{stable_id(dockerfile)}"
    with engine() as api:
        with suppress(ImageNotFound):
            api.inspect_image(tag)
            return tag
        say(f"Building the image {tag}")
        for event in api.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True, forcerm=True, decode=True):
            if "error" in event:
                raise FlywheelError(f"the Dockerfile does not build: {one_line(event['error'])}")
    return tag


def remove_containers(home: Path) -> int:
    """Remove the home's stopped containers, and return their number.

    A command that is killed between creating a container and starting it leaves one behind.
    """
    with engine() as api:
        labels = [f"{name}={value}" for name, value in labels_of(home).items()]
        filters = {"label": labels, "status": ["created", "exited", "dead"]}
        leftovers = api.containers(all=True, filters=filters)
        for container in leftovers:
            api.remove_container(container["Id"], force=True, v=True)
    return len(leftovers)


def check_image(image: str) -> bool:
    """Return whether the engine has the image, without pulling it. Raise if it could not be pulled either."""
    with engine() as api:
        with suppress(ImageNotFound):
            return bool(api.inspect_image(image))
        with _explaining_pull_errors(image):
            api.inspect_distribution(image)
    return False


@contextmanager
def _explaining_pull_errors(image: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        advice = "set sandbox.image or FLYWHEEL_SANDBOX_IMAGE to an image with python3 and its venv module"
        raise SandboxError(f"cannot pull the base image {image}", advice=advice) from error


def _inspect_or_pull(api: Any, image: str) -> Any:
    with suppress(ImageNotFound):
        return api.inspect_image(image)
    say(f"Pulling the image {image}")
    with _explaining_pull_errors(image):
        api.pull(image)
        return api.inspect_image(image)
