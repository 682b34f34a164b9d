"""Starting a flow from a command. Prefect reads its settings on import, so it is imported late, here."""

import os
from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.sources import Fetched
from swe_flywheel.flows.budgets import Budget
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import NO_TELEMETRY, PrefectServer
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import one_line, without_credentials

_QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
}
SERVED = "FLYWHEEL_SERVED"
"""The variable in which `serve` tells its runs the home, the settings and the sources."""


def launch(home: Home, flow_name: str, fetched: Sequence[Fetched] = (), **parameters: Any) -> dict[str, Any]:
    say(f"Sandbox: {home.sandbox.name}")  # Before the server, so that a machine without one fails at once.
    _ = home.blobs  # This holds `gc` off, also while only workers write them.
    api_url = open_server(home)
    say(f"Prefect UI: {ui_address(api_url)}")
    from swe_flywheel.flows import loop, stages
    from swe_flywheel.flows.session import on_cluster, on_server, session

    flow = loop.run if flow_name == "run" else getattr(stages, flow_name)
    with on_server(api_url):
        check_server(api_url)
        with session(home, fetched, Budget(home) if flow is loop.run else None):
            result: dict[str, Any] = on_cluster(flow)(**parameters)
    return result


def prepare_prefect(home: Home) -> None:
    """Before it is imported."""
    os.environ.update(NO_TELEMETRY | _QUIET)
    if not os.environ.get("PREFECT_API_URL"):
        os.environ.setdefault("PREFECT_HOME", str(PrefectServer(home.folder()).folder))
        _bypass_proxies("127.0.0.1")


def open_server(home: Home, port: int | None = None) -> str:
    """The address of the team's API, or else of this home's own."""
    prepare_prefect(home)
    if api_url := os.environ.get("PREFECT_API_URL"):
        if port:
            raise InputError("--port is for a server of this home's own; leave it out, or unset PREFECT_API_URL")
        return api_url
    return f"{PrefectServer(home.folder()).start(port)}/api"


def ui_address(api_url: str) -> str:
    return without_credentials(os.environ.get("PREFECT_UI_URL") or api_url.rstrip("/").removesuffix("/api"))


def _bypass_proxies(host: str) -> None:
    """Clients differ in which spelling they read, so both get all that either had."""
    names = ("no_proxy", "NO_PROXY")
    hosts = dict.fromkeys(filter(None, ",".join([*(os.environ.get(name, "") for name in names), host]).split(",")))
    os.environ.update(dict.fromkeys(names, "*" if "*" in hosts else ",".join(hosts)))


def check_server(api_url: str) -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except Exception as error:
        cause, address = one_line(str(error.__cause__ or error), 120), without_credentials(api_url)
        raise FlywheelError(
            f"no Prefect server answers at {address} ({cause}); mend or unset PREFECT_API_URL"
        ) from error
