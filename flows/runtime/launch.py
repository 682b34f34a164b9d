"""Sets up everything that a command's flow needs, and takes it down afterwards."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.flows.runtime.budgets import Budget
from swe_flywheel.flows.runtime.prefect_internals import drop_unsent_events
from swe_flywheel.flows.runtime.server import LOGIN_HINT, Connection, keep_alive, open_server
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say

if TYPE_CHECKING:
    from swe_flywheel.flows.runtime.context import FlowContext


@contextmanager
def flow_runtime(
    home: Home, sources: Sequence[FetchedSource] = (), *, budgeted: bool = False
) -> Iterator["FlowContext"]:
    """Connect to Prefect and Dask, starting either if needed, and yield the context that runs flows.

    Prefect reads its settings when it is imported, so import the flow's module inside the `with` block.
    With `budgeted`, the limits in the `budget` settings apply.
    """
    say(f"Sandbox: {home.sandbox.name}")  # Before the server, so that a machine without one fails at once.
    _ = home.blobs  # Opening them keeps `gc` out, also while only workers write blobs.
    server = open_server(home)
    say(f"Prefect UI: {server.ui_address}")
    if server.login:
        say(LOGIN_HINT)
    from swe_flywheel.flows.runtime.context import open_context

    with keep_alive(home), server.selected():
        server.check()
        budget = Budget(home) if budgeted else None
        with _reporting_lost_server(server), open_context(home, sources, budget) as context:
            yield context


@contextmanager
def _reporting_lost_server(server: Connection) -> Iterator[None]:
    """If the block fails and the server no longer answers, report the lost server as the cause."""
    try:
        yield
    except Exception as error:
        try:
            server.check()
        except FlywheelError:
            drop_unsent_events()
            message = f"the Prefect server at {server.ui_address} has gone; run the same command again to go on"
            raise FlywheelError(message) from error
        raise
