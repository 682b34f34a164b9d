"""What flows run inside: a Prefect server, a Dask cluster, and the home that they work on.

The home and the sources are not flow parameters, because Prefect stores those and they can hold secrets.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, task
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler
from prefect.settings import temporary_settings
from prefect_dask import DaskTaskRunner

from swe_flywheel.environments.sources.fetch import Fetched
from swe_flywheel.flows.runtime.budgets import Budget
from swe_flywheel.flows.runtime.cancellation import warded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.cluster import for_workers, open_cluster, worker_home
from swe_flywheel.infra.parallel.fanout import Result, Shard
from swe_flywheel.infra.progress import log

P = ParamSpec("P")
T = TypeVar("T")
_SHARDS_PER_TASK, _TASKS_PER_WORKER = 4, 3
_AHEAD = 8
"""Tasks for each worker that may be sent before their results are read, which keeps memory flat."""


@dataclass(frozen=True)
class Session:
    home: Home
    sources: Sequence[Fetched]
    scheduler: str
    budget: Budget | None = None

    def check_budget(self) -> None:
        if self.budget:
            self.budget.check()


_session: ContextVar[Session] = ContextVar("session")


def current() -> Session:
    """A function, because Prefect pickles a flow's globals for Dask, and a context variable cannot be."""
    return _session.get()


@contextmanager
def on_server(api_url: str, login: str | None) -> Iterator[None]:
    """With no `login`, Prefect uses whichever the user has set."""
    with temporary_settings({"api.url": api_url, "api.auth_string": login} if login else {"api.url": api_url}):
        yield


@contextmanager
def session(home: Home, sources: Sequence[Fetched], budget: Budget | None = None) -> Iterator[None]:
    to_run_log = APILogHandler()
    log.setLevel(logging.INFO)
    log.propagate = False
    with warded(home), open_cluster(home) as (scheduler, sized):
        token = _session.set(Session(sized, sources, scheduler, budget))
        log.addHandler(to_run_log)
        try:
            yield
        finally:
            log.removeHandler(to_run_log)
            _session.reset(token)


def on_cluster(flow: Flow[P, T]) -> Flow[P, T]:
    return flow.with_options(task_runner=DaskTaskRunner(address=current().scheduler))


class _Parcel:
    """Opaque, so that Prefect does not walk through a shard's contents looking for futures."""

    def __init__(self, content: Any) -> None:
        self.content = content


@task(cache_policy=NO_CACHE, persist_result=False)
def _run_shards(parcel: _Parcel) -> _Parcel:
    work, home, shards = parcel.content
    own = worker_home(home)
    return _Parcel([work(own, shard) for shard in shards])


def on_dask(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    """The `Fanout` of flows. A Prefect task costs as much as a short grade, so each takes several shards."""
    name, workers, sent = work.__name__.strip("_").replace("_", " "), home.settings.worker_count, for_workers(home)
    size = max(1, min(_SHARDS_PER_TASK, len(shards) // (_TASKS_PER_WORKER * workers)))
    begun = deque[Any]()
    try:
        for first in range(0, len(shards), size):
            part = shards[first : first + size]
            span = f"{first + 1}-{first + len(part)}" if len(part) > 1 else first + 1
            named = _run_shards.with_options(name=name, task_run_name=f"{name} {span} of {len(shards)}")
            begun.append(named.submit(_Parcel((work, sent, part))))
            if len(begun) >= _AHEAD * workers:
                yield from _result(begun.popleft())
        while begun:
            yield from _result(begun.popleft())
    finally:
        for future in begun:
            future.wrapped_future.cancel()


def _result(future: Any) -> Iterator[Any]:
    """The budget is checked once the caller has kept these results."""
    yield from future.result().content
    current().check_budget()
