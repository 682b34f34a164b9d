"""`Flywheel`: one method per command, each returning what the command prints with `--json`."""

from contextlib import suppress

from swe_flywheel.api.base import Json, PathLike, Sources
from swe_flywheel.api.training import Training
from swe_flywheel.api.verifying import Verifying
from swe_flywheel.flows.status import status
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.selection import chosen_backend

__all__ = ["Flywheel", "Json", "PathLike", "Sources"]


class Flywheel(Training, Verifying):
    """Each method checks its input before it starts a server, and raises `InputError` or `FlywheelError`."""

    def status(self) -> Json:
        return status(self._home)

    def doctor(self) -> Json:
        from swe_flywheel.infra.doctor import examine_machine

        ok, checks = examine_machine(self._home)
        return {"ok": ok, "checks": [check._asdict() for check in checks]}

    def stop(self) -> Json:
        removed = 0
        if chosen_backend(self._home.path, self._home.settings.sandbox) != "native":
            from swe_flywheel.infra.sandbox.container import remove_containers

            with suppress(SandboxError):
                removed = remove_containers(self._home.path)
        return {
            "stopped": ["prefect"] if PrefectServer(self._home.path).stop() else [],
            "containers_removed": removed,
        }
