"""The `status` command: counts what a home holds, across all layers."""

from collections import Counter

from typing_extensions import TypedDict

from swe_flywheel.environments.records import Environment, Member, Source, Task
from swe_flywheel.environments.sources.mining_log import Funnel, current_rejections, funnel, tasks_in_sets
from swe_flywheel.flows.records import Iteration
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.selection import chosen_backend
from swe_flywheel.infra.settings.sections import KINDS, Kind, Split
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.checkpoints.registry import promoted_checkpoint
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.verifiers.records import Label, Quarantine, Rollout, Verifier


class HomeStatus(TypedDict):
    """What a home holds."""

    home: str
    sandbox: str
    prefect_ui: str | None
    """The address of the home's own server, if it is running."""
    ui_login: str | None
    sources: list[str]
    environments: int
    tasks: int
    tasks_by_kind: dict[Kind, int]
    tasks_by_split: dict[Split, int]
    sets: dict[str, int]
    rejected: dict[str, int]
    """Candidates, by reason."""
    funnel: dict[Kind, Funnel]
    quarantined: int
    verifier_revisions: int
    rollouts: dict[str, int]
    """By origin."""
    labels: int
    checkpoints: dict[str, str]
    """The kind of each."""
    promoted: str | None
    iterations: int


def home_status(home: Home) -> HomeStatus:
    """Count what the home holds. This starts no server and no sandbox."""
    store = home.store
    server = PrefectServer(home.path)
    promoted = promoted_checkpoint(home)
    tasks = tasks_in_sets(store)
    rejections = current_rejections(store, tasks)
    funnels = {}
    for kind in KINDS:
        admitted = [task for task in tasks if task.kind == kind]
        rejected = [rejection for rejection in rejections if rejection.kind == kind]
        if admitted or rejected:
            funnels[kind] = funnel(admitted, rejected)
    return HomeStatus(
        home=str(home.path),
        sandbox=chosen_backend(home.path, home.settings.sandbox),
        prefect_ui=server.address(),
        ui_login=server.login(),
        sources=[source.location for source in store.find(Source)],
        environments=store.count(Environment),
        tasks=len(tasks),
        tasks_by_kind=dict(Counter(task.kind for task in tasks)),
        tasks_by_split=dict(Counter(task.split for task in tasks)),
        sets=store.tally(Member, "set"),
        rejected=funnel(tasks, rejections)["rejected"],
        funnel=funnels,
        quarantined=_count_quarantined(store),
        verifier_revisions=store.count(Verifier) - store.count(Task),
        rollouts=store.tally(Rollout, "origin"),
        labels=store.count(Label),
        checkpoints={checkpoint.id: checkpoint.kind for checkpoint in store.find(Checkpoint)},
        promoted=promoted.id if promoted else None,
        iterations=store.count(Iteration),
    )


def _count_quarantined(store: Store) -> int:
    """Count the quarantines that still stand. One has the id of a verifier, and the next version ends it."""
    next_versions = []
    for quarantine in store.find(Quarantine):
        task, _, version = quarantine.id.partition("@")
        next_versions.append(f"{task}@{int(version) + 1}")
    return len(next_versions) - len(store.find(Verifier, id=next_versions))
