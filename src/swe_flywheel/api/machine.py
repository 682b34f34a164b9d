"""The commands about the machine and its processes: `doctor` and `stop`."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from typing_extensions import TypedDict

from swe_flywheel.flows.runtime.prefect_internals import finish_sending
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.selection import chosen_backend

if TYPE_CHECKING:
    from swe_flywheel.infra.doctor import DoctorReport


class StopResult(TypedDict):
    """What `stop` ended."""

    stopped: list[str]
    containers_removed: int


def diagnose(home: Home, cluster: bool) -> "DoctorReport":
    """Check what works on this machine, or with `cluster` on each of the cluster's workers."""
    from swe_flywheel.infra.doctor import check_cluster, check_machine, doctor_report
    from swe_flywheel.trainer.capacity import check_capacity
    from swe_flywheel.trainer.sampling.capabilities import serving_checks
    from swe_flywheel.trainer.sampling.factory import choose_sampler_backend

    if cluster:
        ok, checks = check_cluster(home)
    else:
        ok, checks = check_machine(home)
        checks += serving_checks(home.settings, choose_sampler_backend(home.settings))
        capacity = check_capacity(home)
        checks += capacity
        ok = ok and all(check.ok for check in capacity)
    return doctor_report(ok, checks)


def stop_background_work(home: Home) -> StopResult:
    """Stop the home's Prefect server, and remove any Docker containers that its commands left behind."""
    removed = 0
    if chosen_backend(home.path, home.settings.sandbox) != "native":
        from swe_flywheel.infra.sandbox.docker.sandbox import remove_containers

        with suppress(SandboxError):
            removed = remove_containers(home.path)
    if "prefect" in sys.modules:  # This process may have run flows.
        finish_sending()
    stopped = ["prefect"] if PrefectServer(home.path).stop() else []
    return StopResult(stopped=stopped, containers_removed=removed)
