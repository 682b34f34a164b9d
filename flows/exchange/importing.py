"""Bringing tasks and rollouts into a home. The same import again adds nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from typing_extensions import TypedDict

from swe_flywheel.environments.records import Alias, Rejected, Task
from swe_flywheel.environments.sets.membership import alias, member
from swe_flywheel.environments.sources.fetch import Location
from swe_flywheel.flows.exchange.packs import Packed, read_pack
from swe_flywheel.flows.exchange.readers.foreign_tasks import Decision, admit_rows
from swe_flywheel.flows.exchange.readers.format_detection import DetectedContents, find
from swe_flywheel.flows.exchange.readers.harbor import admit_folder
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import printable
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions

_TOLD = 20


class ImportRejection(TypedDict):
    place: str
    reason: str
    detail: str


class ImportResult(TypedDict):
    tasks: list[str]
    rollouts: list[str]
    rejected: dict[str, int]
    rejections: list[ImportRejection]


def import_path(home: Home, path: Path, set_name: str, sources: Sequence[Location]) -> ImportResult:
    found, tasks = find(path), dict[str, None]()
    for place, name, outcome in _decisions(home, found, sources):
        if isinstance(outcome, Rejected):
            found.rejected.append((place, outcome))
        elif (taken := home.store.get(Alias, alias(name, outcome).id)) and taken.task != outcome.id:
            found.rejected.append((place, Rejected("its id names another task", f"{name} is {taken.task}")))
        else:
            home.store.add(member(set_name, outcome), *[alias(name, outcome)] * (name != outcome.id))
            tasks[outcome.id] = None
    known = list(_with_known_tasks(home, found))
    results = grade_predictions(home, known, cache=True, quick=True) if known else []
    rejections = [ImportRejection(place=place, reason=one.reason, detail=one.detail) for place, one in found.rejected]
    for one in rejections[:_TOLD]:
        say(": ".join(filter(None, (one["place"], one["reason"], one["detail"]))))
    return {
        "tasks": list(tasks),
        "rollouts": [one["rollout"] for one in results],
        "rejected": dict(Counter(one["reason"] for one in rejections)),
        "rejections": rejections,
    }


def _decisions(home: Home, found: DetectedContents, sources: Sequence[Location]) -> Iterator[Decision]:
    for pack, wanted in found.packs.items():
        yield from _unpacked(home, pack, wanted)
    yield from admit_rows(home, found.rows, sources)
    for folder in found.folders:
        yield from admit_folder(home, folder, alone=len(found.folders) == 1)


def _unpacked(home: Home, pack: Path, wanted: Mapping[str, str]) -> Iterator[Decision]:
    """A task that the home has keeps its own verifiers."""
    packed, faults = {one.task.id: one for one in read_pack(home, pack, set(wanted.values()) or None)}, {}
    new = [one for one in packed.values() if home.store.get(Task, one.task.id) is None]
    for one, fault in zip(new, with_progress("Checking tasks", on_threads(home, _fault, new), len(new)), strict=True):
        if fault:
            faults[one.task.id] = fault
        else:
            home.store.add(one.source, one.visit, one.environment, one.task, *one.verifiers)
    for name, task in (wanted or {task: task for task in packed}).items():
        outcome = faults.get(task, packed[task].task) if task in packed else Rejected("the task is not in the pack")
        yield f"{pack}, task {task}", name, outcome


def _fault(home: Home, packed: Packed) -> Rejected | None:
    """Its environment is built again here, from the locks."""
    try:
        grader = Grader(home, packed.case)
        gold, empty = (grader.grade(one, quick=True) for one in (home.blobs.get(packed.case.verifier.reference), b""))
    except FlywheelError as error:
        return Rejected("the environment cannot be built here", str(error))
    if gold.verdict != "pass":
        return Rejected("gold does not pass here", gold.reasons[0])
    return Rejected("the empty patch does not fail here") if empty.verdict != "fail" else None


def _with_known_tasks(home: Home, found: DetectedContents) -> Iterator[Prediction]:
    for one in found.predictions():
        names = one.instance_id, one.instance_id.rpartition("/")[2]  # Harbor puts an owner before it.
        if task := next(filter(None, (_task_named(home, name) for name in names)), None):
            yield one._replace(instance_id=task)
        else:
            found.rejected.append((one.place, Rejected("unknown task", f"{one.instance_id!r}; import its task first")))


def _task_named(home: Home, name: str) -> str | None:
    """Not by a prefix, which a file's name such as `1.json` could be by chance."""
    name = printable(name).strip().lower()
    if known := home.store.get(Alias, name):
        return known.task
    return name if home.store.get(Task, name) else None
