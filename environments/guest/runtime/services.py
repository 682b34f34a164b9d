"""What happens before the tests: dependencies are linked into place, services start, set-up commands run."""

from __future__ import annotations

import os
import subprocess
import time
from typing import TYPE_CHECKING

from .logged_commands import CommandFailed, run_recipe
from .system_packages import use_system

if TYPE_CHECKING:
    from .messages import Preparation, ServiceRequest

TREE_DOWNLOADS = "/env/tree"
HOME_DOWNLOADS = "/env/home"
"""Where a build keeps what it downloaded into the tree, and into the home folder."""

_PRESET_START = {
    "postgresql": "initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 /tmp/postgresql && exec postgres"
    " -D /tmp/postgresql -k /tmp -F -c full_page_writes=off -c shared_buffers=16MB -c autovacuum=off -c jit=off",
    "redis": "exec redis-server --save '' --dir /tmp",
}
_PRESET_READY = {"postgresql": "pg_isready", "redis": "redis-cli ping"}
_PRESET_VARIABLES = {
    "postgresql": {
        "PGHOST": "127.0.0.1",
        "PGUSER": "postgres",
        "DATABASE_URL": "postgresql://postgres@127.0.0.1:5432/postgres",
    },
    "redis": {"REDIS_URL": "redis://127.0.0.1:6379/0"},
}


def prepare(request: Preparation) -> None:
    """Make the sandbox ready for the tests. If a step fails, print why and raise `CommandFailed`."""
    use_system()
    link_downloads()
    for service in request["services"]:
        _start(service)
    for line in request["setup"]:
        run_recipe(line)


def link_downloads() -> None:
    """Link the build's downloads back to where it made them, entry by entry, so that tools can write caches there."""
    for kept, origin in ((TREE_DOWNLOADS, "/work"), (HOME_DOWNLOADS, "/tmp")):
        for folder, subfolders, files in os.walk(kept):
            target = origin + folder[len(kept) :]
            holds_packages = os.path.basename(folder) == "node_modules" or (kept == HOME_DOWNLOADS and folder != kept)
            os.makedirs(target, exist_ok=True)
            linked = [name for name in subfolders if holds_packages or os.path.islink(os.path.join(folder, name))]
            for name in files + linked:
                if not os.path.lexists(os.path.join(target, name)):
                    os.symlink(os.path.join(folder, name), os.path.join(target, name))
            subfolders[:] = [name for name in subfolders if name not in linked]


def _start(service: ServiceRequest) -> None:
    """Start a service and wait until it is ready. The sandbox's wall-clock limit bounds the wait."""
    name = service["name"]
    start = service["start"] or _PRESET_START[name]
    ready = service["ready"] or _PRESET_READY[name]
    for variable, value in _PRESET_VARIABLES.get(name, {}).items():
        os.environ.setdefault(variable, value)
    with open(f"/tmp/service-{os.getpid()}-{time.monotonic_ns()}.log", "w+", errors="replace") as log:
        process = subprocess.Popen(["sh", "-c", start], stdout=log, stderr=log, start_new_session=True)
        while subprocess.run(["sh", "-c", ready], capture_output=True).returncode:
            if process.poll():
                log.seek(0)
                print(f"the service {name} did not start:", *log.read().split()[-40:], flush=True)
                raise CommandFailed
            time.sleep(0.1)
