"""Starting a flow from a command. Prefect reads its settings on import, so it is imported late, here."""

import os
import queue
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from swe_flywheel.environments.sources.fetch import Fetched
from swe_flywheel.flows.runtime.budgets import Budget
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
WHERE_THE_LOGIN_IS = "`flywheel status` shows the UI's login."
"""The login itself is kept out of messages, which end up in logs."""


def launch(home: Home, flow_name: str, fetched: Sequence[Fetched] = (), **parameters: Any) -> dict[str, Any]:
    say(f"Sandbox: {home.sandbox.name}")  # Before the server, so that a machine without one fails at once.
    _ = home.blobs  # This holds `gc` off, also while only workers write them.
    api_url, login = open_server(home)
    say(f"Prefect UI: {ui_address(api_url)}")
    if login:
        say(WHERE_THE_LOGIN_IS)
    from swe_flywheel.flows import loop, stages
    from swe_flywheel.flows.runtime.session import on_cluster, on_server, session

    flow = loop.run if flow_name == "run" else getattr(stages, flow_name)
    with kept_up(home), on_server(api_url, login):
        check_server(api_url)
        with _lost_server_named(api_url), session(home, fetched, Budget(home) if flow is loop.run else None):
            result: dict[str, Any] = on_cluster(flow)(**parameters)
    return result


@contextmanager
def _lost_server_named(api_url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        try:
            check_server(api_url)
        except FlywheelError:
            _drop_unsent()
            gone = f"the Prefect server at {ui_address(api_url)} has gone; run the same command again to go on"
            raise FlywheelError(gone) from error
        raise


def _drop_unsent() -> None:
    """At exit Prefect would try each waiting event for seven seconds, and it has no public way to give up."""
    with suppress(ImportError, AttributeError):
        from prefect._internal.concurrency.services import _active_services

        for service in [one for one in _active_services if not one._stopped]:
            with suppress(queue.Empty):
                while True:
                    service._queue.get_nowait()
                    service._queue.task_done()


def prepare_prefect(home: Home) -> None:
    """Before it is imported."""
    os.environ.update(NO_TELEMETRY | _QUIET)
    if not os.environ.get("PREFECT_API_URL"):
        os.environ.setdefault("PREFECT_HOME", str(PrefectServer(home.folder()).folder))
        _bypass_proxies("127.0.0.1")


def open_server(home: Home, port: int | None = None) -> tuple[str, str | None]:
    """The address of the team's API, or else of this home's own. With it comes the login, if the server is ours."""
    prepare_prefect(home)
    own = PrefectServer(home.folder())
    if api_url := os.environ.get("PREFECT_API_URL"):
        if port:
            raise InputError("--port is for a server of this home's own; leave it out, or unset PREFECT_API_URL")
        if api_url.rstrip("/").replace("//localhost:", "//127.0.0.1:") != f"{own.address()}/api":
            return api_url, None
    return f"{own.start(port)}/api", own.login()


def kept_up(home: Home) -> AbstractContextManager[None]:
    return nullcontext() if os.environ.get("PREFECT_API_URL") else PrefectServer(home.folder()).kept_up()


def ui_address(api_url: str) -> str:
    return without_credentials(os.environ.get("PREFECT_UI_URL") or api_url.rstrip("/").removesuffix("/api"))


def _bypass_proxies(host: str) -> None:
    """Clients differ in which spelling they read, so both get all that either had."""
    names = ("no_proxy", "NO_PROXY")
    hosts = dict.fromkeys(filter(None, ",".join([*(os.environ.get(name, "") for name in names), host]).split(",")))
    os.environ.update(dict.fromkeys(names, "*" if "*" in hosts else ",".join(hosts)))


def check_server(api_url: str) -> None:
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except Exception as error:
        cause, address = one_line(str(error.__cause__ or error), 120), without_credentials(api_url)
        if isinstance(error, PrefectHTTPStatusError) and error.response.status_code == 401:
            raise FlywheelError(
                f"the Prefect server at {address} asks for a login; set PREFECT_API_AUTH_STRING to its user:password"
                " (a home's is in `flywheel status`), or PREFECT_API_KEY for Prefect Cloud"
            ) from error
        raise FlywheelError(
            f"no Prefect server answers at {address} ({cause}); mend or unset PREFECT_API_URL"
        ) from error
