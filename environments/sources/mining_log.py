"""The record of what mining did with each source: its attempts, and how many candidates became tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from typing_extensions import TypedDict

from swe_flywheel.environments.records import Member, MiningAttempt, Rejection, Task
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import without_credentials


class Funnel(TypedDict):
    """How many candidates were tried, how many were admitted, and why the others were not."""

    candidates: int
    admitted: int
    rejected: dict[str, int]
    """The count for each reason, the commonest first."""


class CpuSeconds(TypedDict):
    """What it cost to decide a candidate, without its builds."""

    sandboxes: float
    host: float


def cpu_seconds_of(outcome: Task | Rejection) -> CpuSeconds | None:
    """Return what a candidate cost, or None if nothing was run for it or an earlier release decided it."""
    if outcome.cost is None:
        return None
    return CpuSeconds(sandboxes=outcome.cost.sandboxes, host=outcome.cost.host)


def record_attempt(
    store: Store,
    location: SourceLocation,
    request: dict[str, Any],
    fetched: FetchedSource | None,
    error: str | None,
    log: str | None,
    finished: bool = True,
) -> MiningAttempt:
    """Store one attempt to mine a source, with the logins removed from its settings and its error.

    An attempt that read or built nothing keeps the licence, the credentials and the log of the one before.
    It is stored first as not `finished`, so that a source is known even if the command is killed.
    """
    earlier = store.find(MiningAttempt, source=location.id)
    licence = fetched.license if fetched else None
    credentials = fetched.credentials if fetched else {}
    if earlier:
        previous = earlier[-1]
        credentials = previous.credentials | credentials
        log = log or previous.log
        if error or not fetched:
            licence = licence or previous.license
    settings = location.settings.model_copy(update={"location": location.public_address})
    attempt = MiningAttempt(
        id=f"{location.id}/{len(earlier)}",
        source=location.id,
        settings=_without_logins(settings.model_dump(exclude_defaults=True)),
        request=request,
        license=licence,
        credentials=credentials,
        error=error and without_credentials(error),
        log=log or None,
        finished=finished,
    )
    store.add(attempt)
    return attempt


def _without_logins(value: Any) -> Any:
    """Remove the login from every URL inside a JSON value."""
    if isinstance(value, dict):
        return {key: _without_logins(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_logins(item) for item in value]
    return without_credentials(value) if isinstance(value, str) else value


def latest_attempts(store: Store) -> dict[str, MiningAttempt]:
    """Return the latest mining attempt of each source, by the source's id."""
    return {attempt.source: attempt for attempt in store.find(MiningAttempt)}


def tasks_in_sets(store: Store) -> list[Task]:
    """Return the tasks that belong to some set.

    The store also holds spare ones, which were admitted beyond a limit or only as a part of another task.
    """
    return store.find(Task, id={member.task for member in store.find(Member)})


def current_rejections(store: Store, tasks: Sequence[Task], source: str | None = None) -> list[Rejection]:
    """Return the latest rejection of each candidate that has not become one of `tasks` since."""
    rejections = store.find(Rejection, source=source) if source else store.find(Rejection)
    latest = {_candidate_key(rejection): rejection for rejection in rejections}
    admitted = {_candidate_key(task) for task in tasks}
    return [rejection for key, rejection in latest.items() if key not in admitted]


def funnel(tasks: Sequence[Task], rejections: Sequence[Rejection]) -> Funnel:
    """Count the candidates behind these tasks and rejections. Tasks that differ only in overlays count once."""
    admitted = len({_candidate_key(task) for task in tasks})
    reasons = Counter(rejection.reason for rejection in rejections)
    return {"candidates": admitted + len(rejections), "admitted": admitted, "rejected": dict(reasons.most_common())}


def _candidate_key(outcome: Task | Rejection) -> tuple[str, str]:
    return outcome.source, outcome.commit or outcome.fingerprint
