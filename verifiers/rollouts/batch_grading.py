"""Grading many rollouts on the home's workers, and storing them with their grades."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, on_threads, with_progress
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.worker_pool import grading_pool_of
from swe_flywheel.verifiers.records import CheckResult, Grade, Rollout, Verdict
from swe_flywheel.verifiers.rollouts.grades_and_labels import as_grade

_MOST_PATCHES_PER_BATCH = 8
_BATCHES_PER_WORKER = 4


class GradingBatch(Value):
    """A few patches for one task, which one worker grades in turn."""

    case: Case
    patches: list[str]
    """Their blobs."""
    known: list[CheckResult]
    quick: bool


def grade_rollouts(
    home: Home,
    fanout: Fanout,
    cases: Iterable[Case],
    rollouts: Sequence[Rollout],
    quick: bool = False,
    cache: bool = True,
    progress: bool | None = None,
) -> list[Grade]:
    """Grade and store the rollouts, and return their grades in order. Equal patches for one task are graded once.

    By default there is a progress bar unless `quick`.
    """
    by_task_and_patch: dict[str, dict[str, list[Rollout]]] = defaultdict(lambda: defaultdict(list))
    for rollout in rollouts:
        by_task_and_patch[rollout.task][rollout.patch].append(rollout)
    workers_have_store = fanout is on_threads
    batches = list(_make_batches(home, cases, by_task_and_patch, quick, send_results=cache and not workers_have_store))
    results = fanout(home, partial(_grade_in_pool, cache=cache) if workers_have_store else grade_batch, batches)
    if progress or (progress is None and not quick):
        results = with_progress("Grading", results, len(batches))

    grades: dict[str, Grade] = {}
    with home.store.batched() as add:
        for batch, (verdicts, check_results) in zip(batches, results, strict=True):
            graded = []
            for patch, verdict in zip(batch.patches, verdicts, strict=True):
                for rollout in by_task_and_patch[batch.case.task.id][patch]:
                    grades[rollout.id] = as_grade(rollout, batch.case, verdict)
                    graded.append(rollout)
            add([*check_results, *graded, *(grades[rollout.id] for rollout in graded)])
    return [grades[rollout.id] for rollout in rollouts]


def grade_batch(home: Home, batch: GradingBatch) -> tuple[list[Verdict], list[CheckResult]]:
    """Grade a batch on a worker that has no store. Return the verdicts, and the new check results."""
    grader = Grader(home, batch.case, batch.known)
    verdicts = [grader.grade(home.blobs.get(patch), batch.quick) for patch in batch.patches]
    return verdicts, grader.new_results()


def _grade_in_pool(home: Home, batch: GradingBatch, cache: bool) -> tuple[list[Verdict], list[CheckResult]]:
    """Grade a batch in this process's grading pool, which looks results up as they are needed."""
    pool = grading_pool_of(home)
    grader = Grader(home, batch.case, recall=pool.recall if cache else None)
    verdicts = [pool.grade(grader, home.blobs.get(patch), batch.quick) for patch in batch.patches]
    return verdicts, grader.new_results()


def _make_batches(
    home: Home, cases: Iterable[Case], patches: Mapping[str, Collection[str]], quick: bool, send_results: bool
) -> Iterator[GradingBatch]:
    """Split each task's patches into batches. Those of one environment are adjacent, so that it is warmed only once."""
    by_task = {case.task.id: case for case in cases}
    # Small enough that a few patches for one task still keep every worker busy to the end.
    size = sum(map(len, patches.values())) // (_BATCHES_PER_WORKER * home.settings.worker_count)
    size = min(_MOST_PATCHES_PER_BATCH, max(1, size))
    for task in sorted(patches, key=lambda task: (by_task[task].environment.id, by_task[task].task.snapshot)):
        known = home.store.find(CheckResult, task=task) if send_results else []
        blobs = list(patches[task])
        for first in range(0, len(blobs), size):
            yield GradingBatch(case=by_task[task], patches=blobs[first : first + size], known=known, quick=quick)
