"""Grading rollouts in bulk, and reading back their grades and labels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import get_args

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, on_threads, with_progress
from swe_flywheel.infra.storage.store import Store, Value
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import GRADER_VERSION, Grader
from swe_flywheel.verifiers.grading.worker_pool import desk_of
from swe_flywheel.verifiers.records import (
    CheckResult,
    Grade,
    Judgement,
    Label,
    LabelName,
    LabelSource,
    Rollout,
    Verdict,
    Verifier,
)

_PATCHES_PER_SHARD, _SHARDS_PER_WORKER = 8, 4


class GradingBatch(Value):
    case: Case
    patches: list[str]
    known: list[CheckResult]
    quick: bool


def grade_batch(home: Home, batch: GradingBatch) -> tuple[list[Verdict], list[CheckResult]]:
    """On a worker, which has no store."""
    grader = Grader(home, batch.case, batch.known)
    return [grader.grade(home.blobs.get(patch), batch.quick) for patch in batch.patches], grader.fresh


def _grade_at_desk(home: Home, batch: GradingBatch, cache: bool) -> tuple[list[Verdict], list[CheckResult]]:
    desk = desk_of(home)
    grader = Grader(home, batch.case, recall=desk.recall if cache else None)
    return [desk.grade(grader, home.blobs.get(patch), batch.quick) for patch in batch.patches], grader.fresh


def grade_rollouts(
    home: Home,
    fanout: Fanout,
    cases: Iterable[Case],
    rollouts: Sequence[Rollout],
    quick: bool = False,
    cache: bool = True,
    progress: bool | None = None,
) -> list[Grade]:
    """Grade and store the rollouts. Equal patches for one task are graded once.

    By default there is a progress bar unless `quick`.
    """
    alike: dict[str, dict[str, list[Rollout]]] = defaultdict(lambda: defaultdict(list))
    for rollout in rollouts:
        alike[rollout.task][rollout.patch].append(rollout)
    has_store = fanout is on_threads
    batches = list(_batches(home, cases, alike, quick, send_results=cache and not has_store))
    results = fanout(home, partial(_grade_at_desk, cache=cache) if has_store else grade_batch, batches)
    if progress or (progress is None and not quick):
        results = with_progress("Grading", results, len(batches))
    grades: dict[str, Grade] = {}
    with home.store.batched() as keep:
        for batch, (verdicts, fresh) in zip(batches, results, strict=True):
            pairs = zip(batch.patches, verdicts, strict=True)
            done = [(rollout, verdict) for patch, verdict in pairs for rollout in alike[batch.case.task.id][patch]]
            grades |= {rollout.id: as_grade(rollout, batch.case, verdict) for rollout, verdict in done}
            keep([*fresh, *(rollout for rollout, _ in done), *(grades[rollout.id] for rollout, _ in done)])
    return [grades[rollout.id] for rollout in rollouts]


def _batches(
    home: Home, cases: Iterable[Case], patches: Mapping[str, Collection[str]], quick: bool, send_results: bool
) -> Iterator[GradingBatch]:
    """Those of one environment are adjacent, so that its warm workers are started once."""
    by_task = {case.task.id: case for case in cases}
    # Small enough that a few patches for one task still keep every worker busy to the end.
    size = sum(map(len, patches.values())) // (_SHARDS_PER_WORKER * home.settings.worker_count)
    size = min(_PATCHES_PER_SHARD, max(1, size))
    for task in sorted(patches, key=lambda task: (by_task[task].environment.id, by_task[task].task.snapshot)):
        known, names = home.store.find(CheckResult, task=task) if send_results else [], list(patches[task])
        for first in range(0, len(names), size):
            yield GradingBatch(case=by_task[task], patches=names[first : first + size], known=known, quick=quick)


def as_grade(rollout: Rollout, case: Case, verdict: Verdict) -> Grade:
    version = case.verifier.version
    name, about = f"{rollout.id}@{version}/{verdict.verdict}/{GRADER_VERSION}", verdict.model_dump()
    return Grade(id=name, task=rollout.task, rollout=rollout.id, version=version, grader=GRADER_VERSION, **about)


def as_label(rollout: Rollout, judgement: Judgement, serial: int = 0) -> Label:
    about = judgement.model_dump()
    return Label(id=stable_id(rollout.id, about, serial), task=rollout.task, rollout=rollout.id, **about)


def current_grades(store: Store, case: Case) -> dict[str, Grade]:
    """By rollout, under the current verifier. An `error` is no grade."""
    grades = store.find(Grade, task=case.task.id)
    return {one.rollout: one for one in grades if one.version == case.verifier.version and one.verdict != "error"}


def current_labels(store: Store, task: str | Iterable[str]) -> dict[str, Label]:
    """By rollout: the newest label from the most trusted source, unless hardening has retracted it."""
    tasks = [task] if isinstance(task, str) else list(task)
    retracted = {label for verifier in store.find(Verifier, task=tasks) for label in verifier.retracted}
    labels = sorted(store.find(Label, task=tasks), key=lambda label: get_args(LabelSource).index(label.source))
    return {label.rollout: label for label in labels if label.id not in retracted}


def find_rollout(store: Store, prefix: str) -> Rollout:
    if rollout := store.matching(Rollout, prefix):
        return rollout
    raise InputError(f"unknown rollout {prefix!r}; `flywheel rollouts list` shows the ids")


def label_by_person(store: Store, prefix: str, label: LabelName, note: str) -> Label:
    rollout = find_rollout(store, prefix)
    judgement = Judgement(label=label, source="person", evidence=note or "labelled by a person")
    record = as_label(rollout, judgement, serial=len(store.find(Label, rollout=rollout.id)))
    store.add(record)
    return record
