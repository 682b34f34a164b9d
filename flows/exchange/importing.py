"""Importing tasks and rollouts into a home. Running the same import again adds nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from typing_extensions import TypedDict

from swe_flywheel.environments.candidates.rejections import advice_for
from swe_flywheel.environments.records import Alias, Rejected, Task
from swe_flywheel.environments.sets.membership import alias_record, member_record
from swe_flywheel.environments.sources.fetch import SourceLocation
from swe_flywheel.flows.exchange.packs import PackedTask, read_pack
from swe_flywheel.flows.exchange.readers.foreign_tasks import ImportOutcome, admit_rows
from swe_flywheel.flows.exchange.readers.format_detection import DetectedContents, detect_contents
from swe_flywheel.flows.exchange.readers.harbor import admit_harbor_task
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import join_first_few, printable
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions

_MAX_PRINTED_REJECTIONS = 20


class ImportRejection(TypedDict):
    """A task or rollout that was not imported."""

    place: str
    """The file, with its line or row."""
    reason: str
    """One of a few phrases, so that it can be counted."""
    detail: str


class ImportResult(TypedDict):
    """What an import added, and what it rejected."""

    tasks: list[str]
    rollouts: list[str]
    """Their ids, including those that the home already had."""
    rejected: dict[str, int]
    """The number of rejections for each reason."""
    advice: dict[str, str]
    """What to try, for each reason."""
    rejections: list[ImportRejection]
    unmatched_tests: dict[str, list[str]]
    """The ids that rows list and that match no test here, by the row's id."""


def import_path(home: Home, path: Path, set_name: str, sources: Sequence[SourceLocation]) -> ImportResult:
    """Import all that a file or folder holds: admit its tasks into a set, then grade and keep its rollouts.

    `sources` stand in for the GitHub repositories that rows name. A rejected task does not stop the others.
    """
    contents = detect_contents(path)
    rejections = [_rejection(place, rejected) for place, rejected in contents.rejected]

    tasks = {}
    for outcome in _admit_tasks(home, contents, sources):
        try:
            tasks[outcome.name] = _add_to_set(home, set_name, outcome)
        except Rejected as rejected:
            rejections.append(_rejection(outcome.place, rejected))

    predictions = []
    for prediction in contents.predictions():
        if task_id := _find_task_id(home, prediction.instance_id):
            predictions.append(prediction._replace(instance_id=task_id))
        else:
            detail = f"{prediction.instance_id!r}; import its task first"
            rejections.append({"place": prediction.place, "reason": "unknown task", "detail": detail})
    grades = grade_predictions(home, predictions, cache=True, quick=True) if predictions else []

    for rejection in rejections[:_MAX_PRINTED_REJECTIONS]:
        say(": ".join(filter(None, (rejection["place"], rejection["reason"], rejection["detail"]))))
    unmatched = _unmatched_tests(home, tasks)
    for name, ids in list(unmatched.items())[:_MAX_PRINTED_REJECTIONS]:
        say(f"{name}: no test here matches {join_first_few(ids)}")
    return {
        "tasks": list(dict.fromkeys(task.id for task in tasks.values())),
        "rollouts": [grade["rollout"] for grade in grades if grade["rollout"]],
        "rejected": dict(Counter(rejection["reason"] for rejection in rejections)),
        "advice": advice_for(rejection["reason"] for rejection in rejections),
        "rejections": rejections,
        "unmatched_tests": unmatched,
    }


def _unmatched_tests(home: Home, tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    """Gather the listed ids that matched no test, under the same names as `tasks`."""
    cases = zip(tasks, load_cases(home.store, list(tasks.values())), strict=True)
    return {name: list(case.verifier.unmatched) for name, case in cases if case.verifier.unmatched}


def _rejection(place: str, rejected: Rejected) -> ImportRejection:
    return {"place": place, "reason": rejected.reason, "detail": rejected.detail}


def _admit_tasks(home: Home, contents: DetectedContents, sources: Sequence[SourceLocation]) -> Iterator[ImportOutcome]:
    for pack, task_ids in contents.packs.items():
        yield from _admit_pack(home, pack, task_ids)
    yield from admit_rows(home, contents.foreign_tasks, sources)
    for folder in contents.harbor_tasks:
        yield from admit_harbor_task(home, folder, is_only_source=len(contents.harbor_tasks) == 1)


def _add_to_set(home: Home, set_name: str, outcome: ImportOutcome) -> Task:
    """Add an admitted task to the set, and keep the other tool's id as an alias. Raises `Rejected` for any other."""
    task = outcome.result
    if isinstance(task, Rejected):
        raise task
    new_alias = alias_record(outcome.name, task)
    existing = home.store.get(Alias, new_alias.id)
    if existing and existing.task != task.id:
        raise Rejected("its id names another task", f"{outcome.name} is {existing.task}")
    aliases = [new_alias] if outcome.name != task.id else []
    home.store.add(member_record(set_name, task), *aliases)
    return task


def _admit_pack(home: Home, pack: Path, task_ids: Mapping[str, str]) -> Iterator[ImportOutcome]:
    """Admit the tasks with these ids, which are keyed by their names in the export, or else all of the pack's.

    A task that the home already has keeps its own verifiers.
    """
    packed_by_id = {packed.task.id: packed for packed in read_pack(home, pack, set(task_ids.values()) or None)}
    results: dict[str, Task | Rejected] = {task_id: packed.task for task_id, packed in packed_by_id.items()}
    new = [packed for task_id, packed in packed_by_id.items() if home.store.get(Task, task_id) is None]
    checks = with_progress("Checking tasks", on_threads(home, _check_on_this_machine, new), len(new))
    for packed, rejected in zip(new, checks, strict=True):
        if rejected:
            results[packed.task.id] = rejected
        else:
            home.store.add(packed.source, packed.mining_attempt, packed.environment, packed.task, *packed.verifiers)
    for name, task_id in (task_ids or {task_id: task_id for task_id in results}).items():
        result = results.get(task_id, Rejected("the task is not in the pack"))
        yield ImportOutcome(f"{pack}, task {task_id}", name, result)


def _check_on_this_machine(home: Home, packed: PackedTask) -> Rejected | None:
    """Build the task's environment from its locks, and check that gold passes there and the empty patch fails."""
    try:
        grader = Grader(home, packed.case)
        gold = grader.grade(home.blobs.get(packed.case.verifier.reference), quick=True)
        empty = grader.grade(b"", quick=True)
    except FlywheelError as error:
        return Rejected("the environment cannot be built here", str(error))
    if gold.verdict != "pass":
        return Rejected("gold does not pass here", gold.reasons[0])
    if empty.verdict != "fail":
        return Rejected("the empty patch does not fail here")
    return None


def _find_task_id(home: Home, instance_id: str) -> str | None:
    """Return the id of the task that has this id or alias.

    A prefix does not count, since a file's name such as `1.json` could be one by chance.
    """
    for spelling in (instance_id, instance_id.rpartition("/")[2]):  # Harbor puts an owner before the id.
        name = printable(spelling).strip().lower()
        if known_alias := home.store.get(Alias, name):
            return known_alias.task
        if home.store.get(Task, name):
            return name
    return None
