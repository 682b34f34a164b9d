"""For the grading benchmark: what admission costs, and how grading grows with workers and with patches."""

import itertools
import resource
import statistics
import time
from collections.abc import Iterator, Sequence

import psutil
from contenders import cold_pytest
from reporting import Target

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

ADMITTED, FEW = 16, 48
_SAMPLED = 3


def cpu_seconds() -> float:
    """Of this process and all that it has started. A worker's time is counted once it has ended."""
    close_workers()
    while psutil.Process().children():
        time.sleep(0.05)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(one.ru_utime + one.ru_stime for one in usages)


def admission_ratios(home: Home, fetched: FetchedSource) -> tuple[float, float]:
    """One cold suite for each candidate, over all that more tasks cost us once the source has its plan.

    The second, in wall time, is over our first run of a bug alone, which answers the same question as the cold one.
    """
    began = cpu_seconds()
    mined = mine(home, on_threads, [fetched], MiningRequest(kinds=["mutation"], limit=ADMITTED, more=True))
    ours, cases = cpu_seconds() - began, active_cases(home.store, "default")[-_SAMPLED:]
    trees = [gold_tree(home, one.task) | _broken_source(home, one) for one in cases]
    runs = [cold_pytest(home, case, tree) for case, tree in zip(cases, trees, strict=True)]
    cold, cold_wall = (
        statistics.median(one.cpu_seconds for one in runs),
        statistics.median(one.wall_seconds for one in runs),
    )
    first = statistics.median(_first_run_seconds(home, case, tree) for case, tree in zip(cases, trees, strict=True))
    return cold * (len(mined.tasks) + mined.rejected.total()) / ours, cold_wall / first


def _first_run_seconds(home: Home, case: Case, tree: Tree) -> float:
    checks, began = Grader(home, case).checks, time.perf_counter()
    checks.run_required(tree, checks.selection_for(tree), quick=False)
    return time.perf_counter() - began


def _broken_source(home: Home, case: Case) -> dict:
    start = starting_tree(home, case.task)
    return {
        path: start[path] for path in changes_between(start, apply_patch(start, home.blobs.get(case.task.gold_patch)))
    }


def scaling_targets(home: Home, sent: Sequence[tuple[Case, bytes]]) -> Iterator[Target]:
    """Through `grade --predictions`, with no cache."""
    many = list(itertools.islice(_distinct(home, sent), 10 * FEW))

    def timed(workers: int, predictions: Sequence[Prediction]) -> tuple[float, int]:
        own, began = Home(home.path, home.settings.model_copy(update={"workers": workers})), time.perf_counter()
        grade_predictions(own, predictions, cache=False)
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return time.perf_counter() - began, sum(one.memory_info().rss for one in family if one.is_running())

    timed(2, many[:FEW])
    (two, little), (tenfold, much), (one, _) = timed(2, many[:FEW]), timed(2, many), timed(1, many)
    say(f"{len(many)} patches: {one:.1f} s on one worker, {tenfold:.1f} s on two. {FEW} patches: {two:.1f} s on two.")
    yield Target("two workers over one", round(one / tenfold, 2), 1.7, one / tenfold >= 1.7)
    yield Target("time for ten times the patches", round(tenfold / two, 1), 11, tenfold / two <= 11)
    yield Target("memory after ten times the patches", round(much / little, 2), 1.1, much / little <= 1.1)


def _distinct(home: Home, sent: Sequence[tuple[Case, bytes]]) -> Iterator[Prediction]:
    """Each with a comment of its own, since equal patches are graded once."""
    for number, (case, patch) in enumerate(itertools.cycle(sent)):
        start = starting_tree(home, case.task)
        tree = apply_patch(start, patch)
        path = next(iter(changes_between(start, tree)))
        tree[path] = tree[path]._replace(data=tree[path].data + b"\n# %d\n" % number)
        yield Prediction("", case.task.id, "benchmark", make_patch(start, tree))
