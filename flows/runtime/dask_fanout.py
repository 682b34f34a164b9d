"""The `Fanout` that flows use: it runs shards as Prefect tasks on the Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import SettingsContext, get_settings_context

from swe_flywheel.flows.runtime.context import current_context
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.cluster import for_workers, worker_home
from swe_flywheel.infra.parallel.fanout import Labelled, Result, Shard, run_shard
from swe_flywheel.infra.text import join_first_few

_MAX_SHARDS_PER_TASK = 4
_MIN_TASKS_PER_WORKER = 3
_MAX_PENDING_PER_WORKER = 8
"""Tasks for each worker that may be sent before their results are read, which keeps memory flat."""


class _Opaque:
    """Wraps a value so that Prefect does not walk through its contents looking for futures."""

    def __init__(self, content: Any) -> None:
        self.content = content


class _ValidatedSettings(SettingsContext):
    """Sends Prefect's settings to a task as the objects that they are.

    Prefect would write them out and validate them again for each task, which takes over a tenth of a second.
    """

    def serialize(self, include_secrets: bool = True) -> dict[str, Any]:
        return {"profile": self.profile, "settings": self.settings}


@task(cache_policy=NO_CACHE, persist_result=False)
def _run_shards(arguments: _Opaque) -> _Opaque:
    work, coordinator_home, shards = arguments.content
    home = worker_home(coordinator_home)
    return _Opaque([run_shard(home, work, shard) for shard in shards])


def on_dask(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    """Run `work` on each shard on the cluster, and yield the results in the order of the shards.

    A Prefect task costs as much as a short grade, so each task takes several shards.
    """
    current_context().check_budget()
    name = work.__name__.strip("_").replace("_", " ")
    workers = home.settings.worker_count
    home_for_workers = for_workers(home)
    shards_per_task = max(1, min(_MAX_SHARDS_PER_TASK, len(shards) // (_MIN_TASKS_PER_WORKER * workers)))
    pending = deque[Any]()
    try:
        for first in range(0, len(shards), shards_per_task):
            part = shards[first : first + shards_per_task]
            run_name = _task_run_name(name, part, first, len(shards))
            named_task = _run_shards.with_options(name=name, task_run_name=run_name)
            with _ValidatedSettings(**dict(get_settings_context())):
                pending.append(named_task.submit(_Opaque((work, home_for_workers, part))))
            if len(pending) >= _MAX_PENDING_PER_WORKER * workers:
                yield from _results_of(pending.popleft())
        while pending:
            yield from _results_of(pending.popleft())
    finally:
        for future in pending:
            future.wrapped_future.cancel()


def _task_run_name(name: str, part: Sequence[object], first: int, total: int) -> str:
    """Name a task run by the labels of its shards, or else by their places. Prefect reads it as a format string."""
    if labels := [shard.progress_label for shard in part if isinstance(shard, Labelled)]:
        return join_first_few(labels).replace("{", "{{").replace("}", "}}")
    span = f"{first + 1}-{first + len(part)}" if len(part) > 1 else first + 1
    return f"{name} {span} of {total}"


def _results_of(future: Any) -> Iterator[Any]:
    """Yield one task's results, and then check the budget, so that the caller has kept them before a stop."""
    yield from future.result().content
    current_context().check_budget()
