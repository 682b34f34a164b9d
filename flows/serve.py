"""`serve`: the deployments, and the process that runs them."""

import json
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from swe_flywheel.flows.launch import (
    SERVED,
    WHERE_THE_LOGIN_IS,
    check_server,
    kept_up,
    open_server,
    prepare_prefect,
    ui_address,
)
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say

_POLL_SECONDS = 3


class ServedHome(NamedTuple):
    config: Path | None
    sandbox: str | None
    sources: list[str]
    cron: str | None
    timezone: str
    prefix: str
    """Of the deployments' names, so that several homes can share a server."""
    loop: dict[str, Any]
    """The loop's parameters."""


class Schedule:
    """The deployments exist once this does. They run while `wait` does."""

    def __init__(self, home: Home, served: ServedHome, port: int | None) -> None:
        _check_timezone(served.timezone)
        prepare_prefect(home)
        _schedules(served)
        (self._api_url, self._login), self._kept_up = open_server(home, port), kept_up(home)
        given = {"home": str(home.path), "config": served.config and str(served.config.resolve())}
        self._variables = {SERVED: json.dumps(given | {"sandbox": served.sandbox, "sources": served.sources})}
        from swe_flywheel.flows.runtime.cancellation import sweep
        from swe_flywheel.flows.runtime.session import on_server

        with on_server(self._api_url, self._login):
            check_server(self._api_url)
            sweep(home)
            self._runner, names = _register(served)
        self.about = {"ui": ui_address(self._api_url), "deployments": names, "cron": served.cron}

    def wait(self, announce: Callable[[], None] = lambda: None) -> None:
        """Until Ctrl-C or SIGTERM. Runs under way are ended, and the schedule is paused."""
        import asyncio

        from prefect.exceptions import TerminationSignal

        from swe_flywheel.flows.runtime.session import on_server

        os.environ.update(self._variables, PREFECT_API_URL=self._api_url)
        if self._login:
            os.environ["PREFECT_API_AUTH_STRING"] = self._login
            say(WHERE_THE_LOGIN_IS)
        announce()
        previous = signal.getsignal(signal.SIGTERM)
        try:
            with self._kept_up, on_server(self._api_url, self._login):
                asyncio.run(self._runner.start())
        except (KeyboardInterrupt, TerminationSignal):
            pass
        finally:
            signal.signal(signal.SIGTERM, previous)


def _check_timezone(timezone: str) -> None:
    try:
        ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"unknown time zone {timezone!r}; write one such as Europe/Berlin") from None


def _schedules(served: ServedHome) -> list[Any]:
    from prefect.schedules import Cron

    try:
        return [] if served.cron is None else [Cron(served.cron.strip(), timezone=served.timezone)]
    except ValueError:
        raise InputError(f"{served.cron!r} is no cron schedule; '0 2 * * *' is 02:00 each day") from None


def _register(served: ServedHome) -> tuple[Any, list[str]]:
    from prefect.runner import Runner
    from prefect.types.entrypoint import EntrypointType

    from swe_flywheel.flows import deployments

    runner, names = Runner(name="flywheel", query_seconds=_POLL_SECONDS, prefetch_seconds=0), []
    for flow in (deployments.loop, *deployments.STAGES):
        name, is_loop = served.prefix + flow.fn.__name__, flow is deployments.loop
        made = flow.to_deployment(
            name,
            schedules=_schedules(served) if is_loop else [],
            paused=False,  # The last `serve` paused it when it ended.
            parameters=served.loop if is_loop else {"set": served.loop["set"]},
            description=(flow.description or "").partition("\n")[0],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        runner.add_deployment(made)  # type: ignore[arg-type]
        names.append(f"{flow.name}/{name}")
    return runner, names
