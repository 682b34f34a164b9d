"""The commands for leaving it running: the schedule, the report, and freeing disk."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from swe_flywheel.api.base import Base, Json, PathLike, Sources, positive
from swe_flywheel.environments.sets.membership import DEFAULT_SET, check_set_name, require_set
from swe_flywheel.flows.source_lookup import locations_of, named_locations
from swe_flywheel.infra.errors import InputError
from swe_flywheel.trainer.checkpoints.registry import resolve_model

if TYPE_CHECKING:
    from swe_flywheel.flows.serve import Schedule


class Operating(Base):
    def serve(
        self,
        sources: Sources = (),
        *,
        cron: str | None = None,
        timezone: str = "UTC",
        port: int | None = None,
        set: str = DEFAULT_SET,
        iterations: int = 1,
        model: str | None = None,
        limit: int | None = None,
        prefix: str = "",
    ) -> "Schedule":
        """Register the deployments. The result has `about`, and `wait()`, which runs them until interrupted."""
        from swe_flywheel.flows.serve import Schedule, ServedHome

        positive(iterations=iterations, limit=limit)
        if port is not None and not 0 < port < 1 << 16:
            raise InputError(f"a port is from 1 to 65535, not {port}")
        if not re.fullmatch(r"[\w.-]*", prefix):
            raise InputError(f"{prefix!r} cannot start a deployment's name; use letters, digits and the marks _ . -")
        addresses = [one.address for one in named_locations(sources)]
        if cron:
            locations_of(self._home, addresses)
        resolve_model(self._home, model)  # It refuses an address with a login, which Prefect would store.
        loop = {"set": check_set_name(set), "iterations": iterations, "model": model or "", "limit": limit}
        return Schedule(
            self._home, ServedHome(self._config, self._sandbox, addresses, cron, timezone, prefix, loop), port
        )

    def report(self, out: PathLike = "report.html", *, set: str = DEFAULT_SET) -> Json:
        from swe_flywheel.flows.report.page import write_report

        if set != DEFAULT_SET:
            require_set(self._home.store, set)
        return write_report(self._home, set, Path(out).expanduser().absolute())

    def gc(self, *, dry_run: bool = False) -> Json:
        from swe_flywheel.flows.maintenance.gc import collect_garbage

        return collect_garbage(self._home, dry_run)
