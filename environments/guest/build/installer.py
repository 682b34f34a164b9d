"""Running uv: resolving and installing requirements as of a date, through the gate before the indexes."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence

from ..runtime.logged_commands import CommandFailed, require, succeeds
from .index_gate import IndexGate

ONLY_WHEELS = (
    "--only-binary=numpy,scipy,pandas,matplotlib,scikit-learn,pyarrow,grpcio,pillow,cryptography,lxml,pydantic-core"
)
"""Compiling one of these takes longer than a build may. Without a wheel, a later release is taken."""
_UV_VARIABLES = {
    "UV_NO_CONFIG": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_LINK_MODE": "copy",
    "UV_NO_WRAP": "1",
    "UV_CACHE_DIR": "/tmp/tmp/uv-cache",
}


class Installer:
    """Installs into the virtual environment `/env`. An empty date stands for today."""

    def __init__(self, gate: IndexGate) -> None:
        self.gate = gate

    def resolve(self, requirements: Sequence[str], date: str, *options: str) -> list[str]:
        """Pin the requirements and all that they need. The list is empty if that fails."""
        self._teach_gate(requirements, date, *options)
        command = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", *options, *date_options(date)]
        command.append(write_list("unresolved", requirements))
        with self.gate.resolving(requirements):
            return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()

    def try_install(self, requirements: Sequence[str], dates: Sequence[str], *options: str) -> bool:
        """Install the requirements as of the first date that works, and say whether one did."""
        if not requirements:
            return True
        command = ["uv", "pip", "install", "--quiet", *options]
        for date in dates:
            self._teach_gate(requirements, date, *options)
            with self.gate.resolving(requirements):
                if succeeds(*command, *date_options(date), "--", *requirements):
                    return True
        return False

    def install(self, requirements: Sequence[str], dates: Sequence[str], *options: str) -> None:
        """Install the requirements as of the first date that works, or raise `CommandFailed`."""
        if not self.try_install(requirements, dates, *options):
            raise CommandFailed

    def installed(self) -> list[str]:
        """Pin what has been installed from an index."""
        frozen = subprocess.check_output(["uv", "pip", "freeze", "--quiet", "--exclude-editable"], text=True)
        return [line for line in frozen.splitlines() if " @ " not in line]

    def _teach_gate(self, requirements: Sequence[str], date: str, *options: str) -> None:
        """Resolve the public requirements alone, so that the gate passes what they need when the others join them."""
        if public := self.gate.public_part(requirements):
            self.resolve(public, date, *options)


def create_environment(uv_version: str, folder: str = "/env") -> None:
    """Make a virtual environment, and put uv on the path, installing it if the host gave none. It serves as `pip`."""
    os.environ.update(_UV_VARIABLES, VIRTUAL_ENV=folder)
    uv = "/uv"
    if not os.path.exists(uv):
        require(sys.executable, "-m", "venv", "/tmp/tmp/uv")
        require("/tmp/tmp/uv/bin/pip", "install", "--quiet", "--disable-pip-version-check", f"uv=={uv_version}")
        uv = "/tmp/tmp/uv/bin/uv"
    os.symlink(uv, "/tmp/tmp/bin/uv")
    with open(os.open("/tmp/tmp/bin/pip", os.O_WRONLY | os.O_CREAT, 0o755), "w") as file:
        file.write('#!/bin/sh\nexec uv pip "$@"\n')
    require("uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder)


def write_list(name: str, lines: Sequence[str]) -> str:
    """Write requirements to a temporary file, and return its path."""
    with open(f"/tmp/tmp/{name}.txt", "w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return file.name


def date_options(date: str) -> list[str]:
    """Return the options that hide the releases after a date."""
    return [f"--exclude-newer={date}"] if date else []
