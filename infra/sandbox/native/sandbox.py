"""The sandbox made of Linux namespaces. It needs no daemon and no root."""

import glob
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.infra.errors import FlywheelError, SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.sandbox import inside
from swe_flywheel.infra.sandbox.inside.messages import RequestOptions
from swe_flywheel.infra.sandbox.inside.supervisor import LAYERED_FOLDERS, LOWER_LAYER
from swe_flywheel.infra.sandbox.native.forking import ForkingWorker
from swe_flywheel.infra.sandbox.native.launching import LaunchedSandbox
from swe_flywheel.infra.sandbox.native.layers import layers_of
from swe_flywheel.infra.sandbox.native.toolchains import interpreters, own_interpreter, toolchain_folders
from swe_flywheel.infra.sandbox.protocol import SYSTEM_PATH, USER_ID, Command, Connection, Result
from swe_flywheel.infra.sandbox.proxy import GUEST_SOCKET, proxy_to
from swe_flywheel.infra.sandbox.wire import decode_reply, encode_request, watchdog
from swe_flywheel.infra.sandbox.workers import run_warm

_SYSTEM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_INTERPRETER_FOLDERS = ("bin", "lib", "lib64", "include")
_SYSTEM_FILES = ("alternatives", "ld.so.cache", "mime.types", "os-release", "protocols", "services")
# Where the host keeps Python packages, any of which could be a fixed release of the code under test.
_PACKAGE_FOLDERS = ("lib*/python*/*-packages", "lib*/python*/ensurepip/_bundled", "share/python-wheels")
_TEXTS = {
    "/etc/passwd": f"nobody:x:{USER_ID}:{USER_ID}::/tmp:/bin/sh\n",
    "/etc/group": f"nogroup:x:{USER_ID}:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/ptmx": "pts/ptmx",
    **{f"/dev/{name}": f"/proc/self/fd/{fd}" for fd, name in enumerate(("stdin", "stdout", "stderr"))},
}


class NativeSandbox:
    """A `Sandbox` that runs each command in new namespaces, with the host's programs mounted read-only."""

    name = "native"

    def __init__(self, home: Path, tools: Sequence[str] = (), python: str | None = None) -> None:
        """`tools` are more folders of the host to show. `python` is a version that the host has."""
        if sys.platform != "linux":
            raise SandboxError("the native sandbox needs Linux", advice="start Docker and use --sandbox docker")
        self._home = home
        self._tools = tuple(tools)
        self._private = [str(home), os.path.expanduser("~"), os.getcwd()]
        interpreter = interpreters()[python] if python else own_interpreter()
        self.python = interpreter.path
        self.version = interpreter.version
        toolchains = toolchain_folders(tools)
        self._shown = (*toolchains, *(f"{interpreter.prefix}/{name}" for name in _INTERPRETER_FOLDERS))
        self.runtime = stable_id("native", self.python, interpreter.build, sysconfig.get_platform())
        programs = [folder if folder.endswith("/bin") else f"{folder}/bin" for folder in toolchains]
        self.variables = {"PATH": ":".join([*filter(os.path.isdir, programs), SYSTEM_PATH])}

    def versions(self) -> list[str]:
        """List the versions of Python that the host has."""
        return list(interpreters())

    def variant(self, python: str | None, image: str | None = None, dockerfile: str | None = None) -> "NativeSandbox":
        """Return a sandbox on another of the host's interpreters. An image or a Dockerfile is an error."""
        if image or dockerfile:
            raise FlywheelError("a recipe's image or Dockerfile needs Docker; use --sandbox docker")
        if python in (None, self.version):
            return self
        if python not in interpreters():
            raise FlywheelError(
                f"this machine has no Python {python}; install it, as with `uv python install {python}`"
            )
        return NativeSandbox(self._home, self._tools, python)

    def run(self, command: Command) -> Result:
        """Run a command, over a shared layer if it has many files. Where no overlay can be mounted, they are copied."""
        layers = layers_of(self._home)
        with layers.laid_over(command) as relative:
            if relative is None:
                return self._run(command)
            with suppress(SandboxError):
                return self._run(relative)
        result = self._run(command)
        layers.is_usable = False
        return result

    def start_session(self, shell: Command) -> tuple[Connection, bytes]:
        """Start a sandbox that lasts, with its own copy of the files."""
        request = self._encode_request(shell, {}, {"session": True})
        return LaunchedSandbox(self._launcher()), request

    def _run(self, command: Command) -> Result:
        """Run a command from its warm parent if possible, and otherwise in a new sandbox."""
        if result := run_warm((self.runtime, self._shown), command, self._start_worker):
            return result
        with proxy_to(command.hosts, command.logins) as proxy:
            request = self._encode_request(command, proxy, {})
            with closing(LaunchedSandbox(self._launcher())) as launched:
                with watchdog(command.limits.wall_seconds, launched.abort):
                    launched.send(request)
                    stdout = b"".join(iter(launched.receive, b""))
                return decode_reply(stdout, launched.errors(), self.name)

    def _start_worker(self, first: Command) -> ForkingWorker:
        def encode_parent(parent: Command) -> bytes:
            return self._encode_request(parent, {}, {"parent": True})

        return ForkingWorker(first, self._launcher(), encode_parent, _confinement())

    def _encode_request(self, command: Command, proxy: Mapping[str, Path], role: RequestOptions) -> bytes:
        """Encode a command together with the description of the root file system that it gets."""
        system = _system_view(self._shown)
        mounts = {path: os.path.realpath(source) for path, source in {**command.read_only, **proxy}.items()}
        # A home or a checkout can lie inside a system folder.
        exposed = [path for path in self._private if any(path.startswith(f"{top}/") for top in system.mounts)]
        options = _confinement() | role
        # A parent's copies mount their own overlays, and cover the layer.
        if LOWER_LAYER in mounts and not role.get("parent"):
            lower = mounts.pop(LOWER_LAYER)
            options["layers"] = {folder: lower + folder for folder in LAYERED_FOLDERS}
        options["read_only"] = system.mounts | mounts
        options["hidden"] = [*system.hidden, *(path for path in exposed if not self.python.startswith(f"{path}/"))]
        options["links"] = system.links | _DEVICE_LINKS
        options["texts"] = _TEXTS
        return encode_request(command, options, GUEST_SOCKET if proxy else None)

    def _launcher(self) -> list[str]:
        """Return the command line of `inside/namespaces.py`.

        It uses the sandbox's own interpreter, since the supervisor imports modules after the host's root is gone.
        """
        return [self.python, "-I", "-S", "-X", "utf8", str(Path(inside.__file__).with_name("namespaces.py"))]


class _SystemView(NamedTuple):
    """How the host's programs and libraries appear in a sandbox."""

    mounts: dict[str, str]
    """The host's real path for each path in the sandbox."""
    links: dict[str, str]
    """The symlinks at the root, such as `/bin`."""
    hidden: list[str]
    """The folders of Python packages within the mounts."""


@cache
def _system_view(shown: tuple[str, ...]) -> _SystemView:
    """Work out what to mount, link and hide to show the host's system folders and those in `shown`."""
    prefixes = list(dict.fromkeys(["/", "/usr", *shown, *map(os.path.dirname, shown)]))
    paths = [os.path.join(prefix, name) for prefix in ("/", "/usr") for name in _SYSTEM_FOLDERS]
    paths += shown
    paths += [f"/etc/{name}" for name in _SYSTEM_FILES]
    links = {path: os.readlink(path) for path in paths if os.path.islink(path) and path.count("/") == 1}
    mounts = {path: os.path.realpath(path) for path in paths if os.path.exists(path) and path not in links}
    patterns = [os.path.join(glob.escape(prefix), pattern) for prefix in prefixes for pattern in _PACKAGE_FOLDERS]
    hidden = sorted({os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern)})
    return _SystemView(mounts, links, hidden)


def _confinement() -> RequestOptions:
    """Return the options that confine a command. The filter is required, since no engine adds one of its own."""
    return {"user": USER_ID, "limit_forks": _counts_forks_per_namespace(), "needs_filter": True}


@cache
def _counts_forks_per_namespace() -> bool:
    """Return whether the kernel counts only a sandbox's own processes against its limit, as from Linux 5.14."""
    return tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (5, 14)
