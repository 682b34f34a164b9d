"""For the grading benchmark: what admitting a task costs, and how grading scales with workers and with patches."""

import itertools
import resource
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import psutil

from support.contenders import cold_pytest
from support.reporting import Target, at_least, at_most, seconds_for
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.workers import close_workers
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.stage import mine
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions

ADMITTED_TASKS = 16
TASKS_RUN_COLD = 3
FEW_PATCHES = 48


class AdmissionSpeedup(NamedTuple):
    """How many times faster mining is than running the suite cold."""

    overall: float
    """In CPU time: one cold suite for each candidate, over all that mining costs once the source has its plan."""
    first_run: float
    """In wall time: a cold suite over our first run of a bug, which answers the same question."""


class _BatchCost(NamedTuple):
    seconds: float
    memory: int
    """The resident bytes of this process and its workers afterwards."""


def measure_admission(home: Home, fetched: FetchedSource) -> AdmissionSpeedup:
    """Mine more mutation tasks from a source, and compare the cost with cold runs of a few of them."""
    cpu_before = _total_cpu_seconds()
    mined = mine(home, on_threads, [fetched], MiningRequest(kinds=["mutation"], limit=ADMITTED_TASKS, more=True))
    mining_cpu = _total_cpu_seconds() - cpu_before
    candidates = len(mined.tasks) + mined.rejected.total()

    bugs = [(case, _tree_with_bug(home, case)) for case in active_cases(home.store, "default")[-TASKS_RUN_COLD:]]
    cold_runs = [cold_pytest(home, case, tree) for case, tree in bugs]
    cold_cpu = statistics.median(run.cpu_seconds for run in cold_runs)
    cold_wall = statistics.median(run.wall_seconds for run in cold_runs)
    first_run = statistics.median(_first_run_seconds(home, case, tree) for case, tree in bugs)
    return AdmissionSpeedup(cold_cpu * candidates / mining_cpu, cold_wall / first_run)


def _total_cpu_seconds() -> float:
    """Return the CPU time of this process and all that it started. A worker counts only once it ends, so end them."""
    close_workers()
    while psutil.Process().children():
        time.sleep(0.05)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _tree_with_bug(home: Home, case: Case) -> Tree:
    """Return gold's tree, hidden tests included, with the files that the fix changes as they were before it."""
    start = starting_tree(home, case.task)
    fixed = apply_patch(start, home.blobs.get(case.task.gold_patch))
    return {**gold_tree(home, case.task), **{path: start[path] for path in changes_between(start, fixed)}}


def _first_run_seconds(home: Home, case: Case, tree: Tree) -> float:
    checks = Grader(home, case).checks
    return seconds_for(lambda: checks.run_required(tree, checks.selection_for(tree), quick=False))


def scaling_targets(home: Home, patches: Sequence[tuple[Case, bytes]]) -> Iterator[Target]:
    """Grade batches of two sizes on one and two workers, as `grade --predictions` does with no cache."""
    many = list(itertools.islice(_distinct_predictions(home, patches), 10 * FEW_PATCHES))
    few = many[:FEW_PATCHES]
    _grade_batch(home, few, workers=2)  # This one only warms the workers.
    small = _grade_batch(home, few, workers=2)
    large = _grade_batch(home, many, workers=2)
    serial = _grade_batch(home, many, workers=1)
    say(
        f"{len(many)} patches: {serial.seconds:.1f} s on one worker, {large.seconds:.1f} s on two. "
        f"{FEW_PATCHES} patches: {small.seconds:.1f} s on two."
    )
    yield at_least("two workers over one", serial.seconds / large.seconds, 1.7, digits=2)
    yield at_most("time for ten times the patches", large.seconds / small.seconds, 11, digits=1)
    yield at_most("memory after ten times the patches", large.memory / small.memory, 1.1, digits=2)


def _grade_batch(home: Home, predictions: Sequence[Prediction], workers: int) -> _BatchCost:
    home = Home(home.path, home.settings.model_copy(update={"workers": workers}))
    seconds = seconds_for(lambda: grade_predictions(home, predictions, cache=False))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return _BatchCost(seconds, sum(process.memory_info().rss for process in processes if process.is_running()))


def _distinct_predictions(home: Home, patches: Sequence[tuple[Case, bytes]]) -> Iterator[Prediction]:
    """Repeat the patches without end, each time with another comment, since equal patches are graded only once."""
    for number, (case, patch) in enumerate(itertools.cycle(patches)):
        start = starting_tree(home, case.task)
        tree = apply_patch(start, patch)
        path = next(iter(changes_between(start, tree)))
        tree[path] = tree[path]._replace(data=tree[path].data + b"\n# %d\n" % number)
        yield Prediction("", case.task.id, "benchmark", make_patch(start, tree))
