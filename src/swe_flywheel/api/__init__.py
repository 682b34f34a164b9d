"""`Flywheel`: one method per command, each returning what the command prints with `--json`."""

from contextlib import suppress
from typing import TYPE_CHECKING

from swe_flywheel.api.base import Json, PathLike, Sources, positive
from swe_flywheel.api.exchanging import Exchanging
from swe_flywheel.api.operating import Operating
from swe_flywheel.api.rewarding import Rewarding
from swe_flywheel.api.service.options import ServiceOptions
from swe_flywheel.api.training import Training
from swe_flywheel.api.verifying import Verifying
from swe_flywheel.flows.maintenance.status import status
from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.selection import chosen_backend

if TYPE_CHECKING:
    from swe_flywheel.api.service.server import RewardService

__all__ = ["Flywheel", "Json", "PathLike", "Sources"]


class Flywheel(Training, Verifying, Rewarding, Exchanging, Operating):
    """Each method checks its input before it starts a server, and raises `InputError` or `FlywheelError`."""

    def grader(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8765,
        queue: int = 1024,
        max_body_mb: int = 32,
        workspaces: int = 64,
        idle_seconds: float = 1800,
        as_is: bool = False,
    ) -> "RewardService":
        """Start the HTTP reward service in the background. The result has `url`, `wait()` and `stop()`."""
        positive(queue=queue, max_body_mb=max_body_mb, workspaces=workspaces)
        if not idle_seconds > 0:
            raise InputError(f"idle_seconds must be above 0, not {idle_seconds}")
        if not 0 <= port < 1 << 16:
            raise InputError(f"a port is from 0, for any free one, to 65535, not {port}")
        _ = self._home.store  # A home that cannot be opened is told now, and not to each client.
        from swe_flywheel.api.service.server import RewardService

        options = ServiceOptions(host, port, queue, max_body_mb, workspaces, idle_seconds, as_is)
        return RewardService(self, options, self._home.settings.worker_count)

    def status(self) -> Json:
        return status(self._home)

    def doctor(self, *, cluster: bool = False) -> Json:
        from swe_flywheel.infra.doctor import examine_cluster, examine_machine
        from swe_flywheel.trainer.sampling.capabilities import serving_checks
        from swe_flywheel.trainer.sampling.factory import backend_of

        ok, checks = (examine_cluster if cluster else examine_machine)(self._home)
        if not cluster:
            checks += serving_checks(self._home.settings, backend_of(self._home.settings))
        return {"ok": ok, "checks": [check._asdict() for check in checks]}

    def stop(self) -> Json:
        removed = 0
        if chosen_backend(self._home.path, self._home.settings.sandbox) != "native":
            from swe_flywheel.infra.sandbox.docker.sandbox import remove_containers

            with suppress(SandboxError):
                removed = remove_containers(self._home.path)
        return {
            "stopped": ["prefect"] if PrefectServer(self._home.path).stop() else [],
            "containers_removed": removed,
        }
