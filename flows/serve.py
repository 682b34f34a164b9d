"""The `serve` command: registers the deployments with Prefect, and runs them until it is interrupted."""

import os
import re
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from typing_extensions import TypedDict

from swe_flywheel.environments.sets.membership import check_set_name
from swe_flywheel.flows.runtime.server import LOGIN_HINT, keep_alive, open_server, prepare_prefect
from swe_flywheel.flows.served_home import ServedHome
from swe_flywheel.flows.source_lookup import locations_of
from swe_flywheel.infra.errors import InputError, require_positive
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.checkpoints.registry import resolve_model

if TYPE_CHECKING:
    from prefect import schedules
    from prefect.runner import Runner

_POLL_SECONDS = 3


class LoopParameters(TypedDict):
    """The default parameters of the loop's deployment."""

    set: str
    iterations: int
    model: str
    limit: int | None


class ScheduleInfo(TypedDict):
    """What `serve` prints once the deployments exist."""

    ui: str
    deployments: list[str]
    cron: str | None


class Schedule:
    """A home's deployments. Creating this registers them, and they run while `wait` does.

    `prefix` starts each deployment's name, so that several homes can share a server. All input is checked before a
    server is started.
    """

    def __init__(
        self,
        home: Home,
        served: ServedHome,
        loop: LoopParameters,
        *,
        cron: str | None,
        timezone: str,
        port: int | None,
        prefix: str,
    ) -> None:
        _check_options(home, loop, port, prefix)
        if cron:
            locations_of(home, served.sources)  # A schedule with no source could never do anything.
        prepare_prefect(home)
        loop_schedules = _parse_schedules(cron, timezone)
        self._served = served
        self._server = open_server(home, port)
        self._keep_alive = keep_alive(home)  # Decided here, since `wait` sets PREFECT_API_URL for the runs.
        from swe_flywheel.flows.runtime.cancellation import mark_killed_runs

        with self._server.selected():
            self._server.check()
            mark_killed_runs(home)
            self._runner, names = _register_deployments(loop, loop_schedules, prefix)
        self.about = ScheduleInfo(ui=self._server.ui_address, deployments=names, cron=cron)

    def wait(self, announce: Callable[[], None] = lambda: None) -> None:
        """Run the deployments until Ctrl-C or SIGTERM, which ends the runs under way and pauses the schedule.

        `announce` is called just before they start.
        """
        import asyncio

        from prefect.exceptions import TerminationSignal

        self._served.export()
        os.environ["PREFECT_API_URL"] = self._server.api_url
        if self._server.login:
            os.environ["PREFECT_API_AUTH_STRING"] = self._server.login
            say(LOGIN_HINT)
        announce()
        previous_handler = signal.getsignal(signal.SIGTERM)
        try:
            with self._keep_alive, self._server.selected():
                asyncio.run(self._runner.start())
        except (KeyboardInterrupt, TerminationSignal):
            pass
        finally:
            signal.signal(signal.SIGTERM, previous_handler)


def _check_options(home: Home, loop: LoopParameters, port: int | None, prefix: str) -> None:
    require_positive(iterations=loop["iterations"], limit=loop["limit"])
    if port is not None and not 0 < port < 1 << 16:
        raise InputError(f"a port is from 1 to 65535, not {port}")
    if not re.fullmatch(r"[\w.-]*", prefix):
        raise InputError(f"{prefix!r} cannot start a deployment's name; use letters, digits and the marks _ . -")
    resolve_model(home, loop["model"] or None)  # It refuses an address with a login, which Prefect would store.
    check_set_name(loop["set"])


def _parse_schedules(cron: str | None, timezone: str) -> list["schedules.Schedule"]:
    """Return the loop's schedule as a list, which is empty without `cron`."""
    try:
        ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"unknown time zone {timezone!r}; write one such as Europe/Berlin") from None
    if cron is None:
        return []
    from prefect.schedules import Cron

    try:
        return [Cron(cron.strip(), timezone=timezone)]
    except ValueError:
        raise InputError(f"{cron!r} is no cron schedule; '0 2 * * *' is 02:00 each day") from None


def _register_deployments(
    loop: LoopParameters, loop_schedules: list["schedules.Schedule"], prefix: str
) -> tuple["Runner", list[str]]:
    """Deploy the loop and each stage. Return the runner that executes them, and their full names."""
    from prefect.runner import Runner
    from prefect.types.entrypoint import EntrypointType

    from swe_flywheel.flows import deployments

    runner = Runner(name="flywheel", query_seconds=_POLL_SECONDS, prefetch_seconds=0)
    full_names = []
    for flow in (deployments.loop, *deployments.STAGES):
        name = prefix + flow.fn.__name__
        is_loop = flow is deployments.loop
        deployment = flow.to_deployment(
            name,
            schedules=[*loop_schedules] if is_loop else [],
            paused=False,  # The last `serve` paused it when it ended.
            parameters=dict(loop) if is_loop else {"set": loop["set"]},
            description=(flow.description or "").partition("\n")[0],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        runner.add_deployment(deployment)  # type: ignore[arg-type]
        full_names.append(f"{flow.name}/{name}")
    return runner, full_names
