"""The host's interpreters and toolchains, which the native sandbox can show to a command."""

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
    version: str
    path: str
    prefix: str
    build: str


def minor(version: str) -> int:
    return int(version.split(".")[1])


def own_interpreter() -> Interpreter:
    path = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    return Interpreter(f"3.{sys.version_info.minor}", path, os.path.realpath(sys.base_prefix), sys.version)


@cache
def interpreters() -> dict[str, Interpreter]:
    """One for each version: ours, and then those that uv, pyenv and the system installed."""
    found = {own_interpreter().version: own_interpreter()}
    for path in _python_programs():
        named = re.fullmatch(r"python(3\.\d+)", os.path.basename(path))
        if named and named[1] not in found and minor(named[1]) >= OLDEST_PYTHON:
            with suppress(OSError, ValueError, subprocess.SubprocessError):
                said = subprocess.run([path, "-I", "-S", "-c", _DESCRIBE], capture_output=True, text=True, timeout=60)
                prefix, build = said.stdout.splitlines()
                found[named[1]] = Interpreter(named[1], os.path.realpath(path), os.path.realpath(prefix), build)
    return found


def _python_programs() -> Iterator[str]:
    by_uv = os.environ.get("UV_PYTHON_INSTALL_DIR") or os.path.expanduser("~/.local/share/uv/python")
    by_pyenv = os.path.join(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"), "versions")
    for folder in (f"{glob.escape(by_uv)}/cpython-*", f"{glob.escape(by_pyenv)}/3.*", "/usr/local", "/usr"):
        yield from sorted(glob.glob(f"{folder}/bin/python3.*"), reverse=True)


def toolchain_folders(tools: Sequence[str]) -> list[str]:
    """The configured folders, and Node's own if a version manager keeps it outside the system's."""
    folders = [os.path.realpath(os.path.expanduser(tool)) for tool in tools]
    if missing := [folder for folder in folders if not os.path.isdir(folder)]:
        raise InputError(f"sandbox.tools names {missing[0]}, which is not a folder")
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(shutil.which("node") or "/usr/bin/node")))
    if prefix != "/usr" and os.path.isdir(npm := f"{prefix}/lib/node_modules/npm"):
        folders += [f"{prefix}/bin", npm]
    return folders
