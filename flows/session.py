"""What flows run inside: a Prefect server, a Dask cluster, and the home that they work on.

The home and the sources are not flow parameters, because Prefect stores those and they can hold secrets.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, task
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect_dask import DaskTaskRunner

from swe_flywheel.environments.sources import Fetched
from swe_flywheel.infra.cluster import local_cluster
from swe_flywheel.infra.fanout import Result, Shard
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import log

P = ParamSpec("P")
T = TypeVar("T")
_SHARDS_PER_TASK, _TASKS_PER_WORKER = 4, 3


@dataclass(frozen=True)
class Session:
    home: Home
    sources: Sequence[Fetched]
    scheduler: str


_session: ContextVar[Session] = ContextVar("session")


def current() -> Session:
    """A function, because Prefect pickles a flow's globals for Dask, and a context variable cannot be."""
    return _session.get()


@contextmanager
def session(home: Home, api_url: str, sources: Sequence[Fetched]) -> Iterator[None]:
    to_run_log = APILogHandler()
    log.setLevel(logging.INFO)
    log.propagate = False
    with temporary_settings({PREFECT_API_URL: api_url}), local_cluster(home) as scheduler:
        token = _session.set(Session(home, sources, scheduler))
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
    return _Parcel([work(home, shard) for shard in shards])


def on_dask(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    """The `Fanout` of flows. A Prefect task costs as much as a short grade, so each takes several shards."""
    named = _run_shards.with_options(name=work.__name__.replace("_", " "))
    size = max(1, min(_SHARDS_PER_TASK, len(shards) // (_TASKS_PER_WORKER * home.settings.worker_count)))
    futures = [named.submit(_Parcel((work, home, shards[i : i + size]))) for i in range(0, len(shards), size)]
    for future in futures:
        yield from future.result().content
