"""What a running flow works on: the home, the fetched sources, the Dask cluster and the budget.

The home and the sources are not flow parameters, because Prefect stores those and they can hold secrets.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from prefect import Flow
from prefect.logging.handlers import APILogHandler
from prefect_dask import DaskTaskRunner

from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.flows.runtime.budgets import Budget
from swe_flywheel.flows.runtime.cancellation import cancellable
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.cluster import open_cluster
from swe_flywheel.infra.progress import log

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class FlowContext:
    """What the flows of one command share."""

    home: Home
    sources: Sequence[FetchedSource]
    scheduler_address: str
    budget: Budget | None = None

    def run(self, flow: Flow[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a flow, with its tasks on the Dask cluster, and return its result."""
        on_cluster: Flow[P, T] = flow.with_options(task_runner=DaskTaskRunner(address=self.scheduler_address))
        return on_cluster(*args, **kwargs)

    def check_budget(self) -> None:
        """Raise `BudgetSpent` if the command has a budget and has used it up."""
        if self.budget:
            self.budget.check()


_context: ContextVar[FlowContext] = ContextVar("flow_context")


def current_context() -> FlowContext:
    """Return the context of the running command.

    Flows call this and not the variable, because Prefect pickles a flow's globals for Dask, and a context variable
    cannot be pickled.
    """
    return _context.get()


@contextmanager
def open_context(home: Home, sources: Sequence[FetchedSource], budget: Budget | None) -> Iterator[FlowContext]:
    """Open the Dask cluster, watch for cancellation, and copy our messages to the flow run's log."""
    run_log_handler = APILogHandler()
    log.setLevel(logging.INFO)
    log.propagate = False
    with cancellable(home), open_cluster(home) as (scheduler_address, home_sized_for_cluster):
        context = FlowContext(home_sized_for_cluster, sources, scheduler_address, budget)
        token = _context.set(context)
        log.addHandler(run_log_handler)
        try:
            yield context
        finally:
            log.removeHandler(run_log_handler)
            _context.reset(token)
