"""Starting a flow from a command. Prefect reads its settings on import, so it is imported late, here."""

import os
from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.sources import Fetched
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import NO_TELEMETRY, PrefectServer
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import one_line, without_credentials

_QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
}


def launch(home: Home, flow_name: str, fetched: Sequence[Fetched] = (), **parameters: Any) -> dict[str, Any]:
    say(f"Sandbox: {home.sandbox.name}")  # Before the server, so that a machine without one fails at once.
    os.environ.update(NO_TELEMETRY | _QUIET)
    if not (api_url := os.environ.get("PREFECT_API_URL")):
        server = PrefectServer(home.folder())
        api_url = f"{server.start()}/api"
        os.environ.setdefault("PREFECT_HOME", str(server.folder))
        _bypass_proxies("127.0.0.1")
    say(f"Prefect UI: {os.environ.get('PREFECT_UI_URL') or api_url.rstrip('/').removesuffix('/api')}")
    from swe_flywheel.flows import loop, stages
    from swe_flywheel.flows.session import on_cluster, session

    flow = loop.run if flow_name == "run" else getattr(stages, flow_name)
    with session(home, api_url, fetched):
        _check_server(api_url)
        result: dict[str, Any] = on_cluster(flow)(**parameters)
    return result


def _bypass_proxies(host: str) -> None:
    """Clients differ in which spelling they read, so both get all that either had."""
    names = ("no_proxy", "NO_PROXY")
    hosts = dict.fromkeys(filter(None, ",".join([*(os.environ.get(name, "") for name in names), host]).split(",")))
    os.environ.update(dict.fromkeys(names, "*" if "*" in hosts else ",".join(hosts)))


def _check_server(api_url: str) -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except Exception as error:
        cause, address = one_line(str(error.__cause__ or error), 120), without_credentials(api_url)
        raise FlywheelError(
            f"no Prefect server answers at {address} ({cause}); mend or unset PREFECT_API_URL"
        ) from error
