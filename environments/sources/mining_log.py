"""What became of each source: its latest visit, and the funnel from candidates to tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.records import Member, MiningAttempt, Rejection, Task
from swe_flywheel.environments.sources.fetch import Fetched, Location
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import without_credentials


def record_visit(
    store: Store,
    location: Location,
    request: dict[str, Any],
    fetched: Fetched | None,
    error: str | None,
    log: str | None,
) -> None:
    """A visit that read or built nothing keeps the licence, the credentials and the log of the one before."""
    earlier, licence = store.find(MiningAttempt, source=location.id), fetched.license if fetched else None
    settings = location.settings.model_copy(update={"location": location.shown})
    store.add(
        MiningAttempt(
            id=f"{location.id}/{len(earlier)}",
            source=location.id,
            settings=_scrubbed(settings.model_dump(exclude_defaults=True)),
            request=request,
            license=licence or (earlier[-1].license if earlier and error else None),
            credentials=(earlier[-1].credentials if earlier else {}) | (fetched.credentials if fetched else {}),
            error=error and without_credentials(error),
            log=log or (earlier[-1].log if earlier else None),
        )
    )


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_scrubbed, value))
    return without_credentials(value) if isinstance(value, str) else value


def latest_visits(store: Store) -> dict[str, MiningAttempt]:
    return {visit.source: visit for visit in store.find(MiningAttempt)}


def tasks_in_sets(store: Store) -> list[Task]:
    """The others are spare: admitted beyond a limit, or only as a part of another task."""
    return store.find(Task, id={member.task for member in store.find(Member)})


def standing_rejections(store: Store, tasks: Sequence[Task], source: str | None = None) -> list[Rejection]:
    """The latest for each candidate that has not become one of `tasks` since."""
    found = store.find(Rejection, source=source) if source else store.find(Rejection)
    admitted = set(map(_candidate, tasks))
    return [one for key, one in {_candidate(one): one for one in found}.items() if key not in admitted]


def funnel(tasks: Sequence[Task], rejections: Sequence[Rejection]) -> dict[str, Any]:
    admitted = len(set(map(_candidate, tasks)))
    reasons = Counter(rejection.reason for rejection in rejections)
    return {"candidates": admitted + len(rejections), "admitted": admitted, "rejected": dict(reasons.most_common())}


def _candidate(one: Task | Rejection) -> tuple[str, str]:
    return one.source, one.commit or one.fingerprint
