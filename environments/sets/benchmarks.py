"""Repositories that benchmarks are drawn from. Their tasks may be graded and hardened, and are never trained on."""

from collections.abc import Iterable

from packaging.utils import canonicalize_name

from swe_flywheel.environments.records import Source, Task
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import QualitySettings
from swe_flywheel.infra.text import join_first_few


def denied_names(settings: QualitySettings) -> set[str]:
    """Return the names in `quality.deny`, spelled as a source's `repository` is."""
    return {canonicalize_name(name.rstrip("/").rpartition("/")[2]) for name in settings.deny}


def benchmarks_among(home: Home, repositories: Iterable[str]) -> list[str]:
    """Keep the repositories that are on the deny list."""
    return sorted(denied_names(home.settings.quality).intersection(map(canonicalize_name, repositories)))


def benchmark_tasks(home: Home, tasks: Iterable[Task]) -> dict[str, str]:
    """Return the repository of each task that comes from a benchmark's, by the task's id."""
    tasks = list(tasks)
    sources = home.store.find(Source, id={task.source for task in tasks})
    denied = {source.id: source.repository for source in sources if benchmarks_among(home, [source.repository])}
    return {task.id: denied[task.source] for task in tasks if task.source in denied}


def announce_benchmarks(home: Home, repositories: Iterable[str]) -> None:
    """Say which of these repositories are on the deny list and what follows, before any work is spent on them."""
    for name in benchmarks_among(home, repositories):
        say(
            f"{name} is a benchmark's repository (quality.deny): its tasks can be graded and hardened,"
            " but are never published or trained on."
        )


def refuse_benchmarks(home: Home, repositories: Iterable[str]) -> None:
    """Raise if any of the repositories that are to be trained on is on the deny list."""
    if names := benchmarks_among(home, repositories):
        raise FlywheelError(
            f"a benchmark's repository is never trained on: {join_first_few(names)}",
            advice="use other sources and another --set, or take it out of quality.deny if you never measure on it",
        )
