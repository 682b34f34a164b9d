"""The program `harness`: it installs an agent's harness in a virtual environment of its own."""

from __future__ import annotations

import os
import sys
import tarfile
from typing import TYPE_CHECKING

from ..runtime.logged_commands import CommandFailed, run_recipe
from .installer import create_environment

if TYPE_CHECKING:
    from ..runtime.messages import HarnessRequest

HARNESS = "/harness"
"""That environment, which is also npm's global prefix."""
ARCHIVE = "harness.tar"


def main(request: HarnessRequest) -> None:
    """Install, and write `ARCHIVE`. The folder is read-only from then on, so its bytecode is compiled now."""
    os.makedirs("/tmp/tmp/bin")
    path = f"/tmp/tmp/bin:{HARNESS}/bin:{os.environ['PATH']}"
    os.environ.update(TMPDIR="/tmp/tmp", NO_COLOR="1", PATH=path, NPM_CONFIG_PREFIX=HARNESS, UV_COMPILE_BYTECODE="1")
    try:
        create_environment(request["uv"], HARNESS)
        for line in request["install"]:
            run_recipe(line)
    except CommandFailed:
        sys.exit(1)
    with tarfile.open(f"/out/{ARCHIVE}", "w") as archive:
        for name in os.listdir(HARNESS):
            archive.add(f"{HARNESS}/{name}", name)
