"""What happens before the tests: dependencies are linked into place, services start, set-up commands run."""

from __future__ import annotations

import os
import subprocess
import time
from typing import Any

from .logged_commands import Failed, run_recipe
from .system_packages import use_system

KEPT = {"/env/tree": "/work", "/env/home": "/tmp"}
"""Where a build's downloads are kept, and where they were."""

_PRESETS: dict[str, dict[str, Any]] = {
    "postgresql": {
        "start": "initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 /tmp/postgresql && exec postgres"
        " -D /tmp/postgresql -k /tmp -F -c full_page_writes=off -c shared_buffers=16MB -c autovacuum=off -c jit=off",
        "ready": "pg_isready",
        "variables": {
            "PGHOST": "127.0.0.1",
            "PGUSER": "postgres",
            "DATABASE_URL": "postgresql://postgres@127.0.0.1:5432/postgres",
        },
    },
    "redis": {
        "start": "exec redis-server --save '' --dir /tmp",
        "ready": "redis-cli ping",
        "variables": {"REDIS_URL": "redis://127.0.0.1:6379/0"},
    },
}


def prepare(request: dict[str, Any]) -> None:
    """Raises `Failed`, after printing why."""
    use_system()
    link_downloads()
    for service in request["services"]:
        _start({**_PRESETS.get(service["name"], {}), **{key: value for key, value in service.items() if value}})
    for line in request["setup"]:
        run_recipe(line)


def link_downloads() -> None:
    """Entry by entry, so that tools can still write their caches beside them."""
    for kept, place in KEPT.items():
        for folder, children, names in os.walk(kept):
            target = place + folder[len(kept) :]
            is_download = os.path.basename(folder) == "node_modules" or (kept == "/env/home" and folder != kept)
            os.makedirs(target, exist_ok=True)
            linked = names + [one for one in children if is_download or os.path.islink(os.path.join(folder, one))]
            for name in linked:
                if not os.path.lexists(os.path.join(target, name)):
                    os.symlink(os.path.join(folder, name), os.path.join(target, name))
            children[:] = [name for name in children if name not in linked]


def _start(service: dict[str, Any]) -> None:
    """The sandbox is new, so the service is too. Its wall-clock cap bounds the wait."""
    for name, value in service.get("variables", {}).items():
        os.environ.setdefault(name, value)
    with open(f"/tmp/service-{os.getpid()}-{time.monotonic_ns()}.log", "w+", errors="replace") as log:
        process = subprocess.Popen(["sh", "-c", service["start"]], stdout=log, stderr=log, start_new_session=True)
        while subprocess.run(["sh", "-c", service["ready"]], capture_output=True).returncode:
            if process.poll():
                log.seek(0)
                print(f"the service {service['name']} did not start:", *log.read().split()[-40:], flush=True)
                raise Failed
            time.sleep(0.1)
