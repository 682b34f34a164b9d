"""Find the host's interpreters and toolchains, which the native sandbox can show to a command."""

import glob
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.sandbox.protocol import OLDEST_PYTHON

# A build of Python that lacks one of these cannot run the supervisor or an installer.
_DESCRIBE = "import ctypes, ssl, sys, zlib; print(sys.base_prefix); print(sys.version.replace(chr(10), ' '))"


class Interpreter(NamedTuple):
    """An installation of Python on the host."""

    version: str
    path: str
    prefix: str
    build: str
    """Its `sys.version`, which tells apart two builds at one path."""


def minor_version(version: str) -> int:
    """Return the minor number of a version such as `3.11`."""
    return int(version.split(".")[1])


def own_interpreter() -> Interpreter:
    """Return the interpreter that runs this process, outside any virtual environment."""
    path = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    return Interpreter(f"3.{sys.version_info.minor}", path, os.path.realpath(sys.base_prefix), sys.version)


@cache
def interpreters() -> dict[str, Interpreter]:
    """Find an interpreter for each version: ours first, and then those that uv, pyenv and the system installed."""
    by_version = {own_interpreter().version: own_interpreter()}
    for path in _python_programs():
        named = re.fullmatch(r"python(3\.\d+)", os.path.basename(path))
        if named and named[1] not in by_version and minor_version(named[1]) >= OLDEST_PYTHON:
            with suppress(OSError, ValueError, subprocess.SubprocessError):
                described = subprocess.run(
                    [path, "-I", "-S", "-c", _DESCRIBE], capture_output=True, text=True, timeout=60
                )
                prefix, build = described.stdout.splitlines()
                by_version[named[1]] = Interpreter(named[1], os.path.realpath(path), os.path.realpath(prefix), build)
    return by_version


def _python_programs() -> Iterator[str]:
    by_uv = os.environ.get("UV_PYTHON_INSTALL_DIR") or os.path.expanduser("~/.local/share/uv/python")
    by_pyenv = os.path.join(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"), "versions")
    for folder in (f"{glob.escape(by_uv)}/cpython-*", f"{glob.escape(by_pyenv)}/3.*", "/usr/local", "/usr"):
        yield from sorted(glob.glob(f"{folder}/bin/python3.*"), reverse=True)


def toolchain_folders(tools: Sequence[str]) -> list[str]:
    """Return the configured folders, and Node's own if a version manager keeps it outside the system's."""
    folders = [os.path.realpath(os.path.expanduser(tool)) for tool in tools]
    if missing := [folder for folder in folders if not os.path.isdir(folder)]:
        raise InputError(f"sandbox.tools names {missing[0]}, which is not a folder")
    node = os.path.realpath(shutil.which("node") or "/usr/bin/node")
    prefix = os.path.dirname(os.path.dirname(node))
    npm = f"{prefix}/lib/node_modules/npm"
    if prefix != "/usr" and os.path.isdir(npm):
        folders += [f"{prefix}/bin", npm]
    return folders
