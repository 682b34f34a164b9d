"""Measuring a baseline: running a gold tree three times, to learn which tests can be relied on and what they cost."""

import datetime
import itertools
import math
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.builds.builder import build_stamp
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.recordings import Recording
from swe_flywheel.environments.execution.run_tests import Budget, record_suite, run_suite
from swe_flywheel.environments.files.trees import Tree, load_tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.records import BadBuild, Environment, Rejected
from swe_flywheel.environments.requirements.missing_modules import installable_missing_modules, missing_module_advice
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.baselines.first_run import SuiteSurvey, survey_suite
from swe_flywheel.verifiers.baselines.lost_tests import find_lost_tests
from swe_flywheel.verifiers.baselines.unstable_tests import Repeater, find_lucky_passes
from swe_flywheel.verifiers.failures import MAYBE_LOAD, judge_suite
from swe_flywheel.verifiers.records import Baseline

REPEATS = 3
"""How many times gold must pass, and the empty patch fail."""
_SPARE_CPU_SECONDS = 5
_SLOWDOWN = 4
_BASELINE_VERSION = 2
"""Raise it when a new baseline would hold more than a stored one, so that new tasks get their own."""
_SHARE_OF_ONE_TEST = 0.05
"""A test that takes more than this part of `sandbox.suite_seconds` is stopped, and never run again."""
_SLOWEST_TRACED_SECONDS = 0.25
_MOST_TRACED_FOR_ONE_TASK = 150
_SECONDS_TRACED_FOR_ONE_TASK = 0.75
"""Beside its targets, a commit task has only so many tests traced, and only so many seconds of them."""
_MEMORY_ADDRESS = re.compile(r"at 0x[0-9a-f]{6,}", re.I)

# Why a test that passed in the first run is lost.
_UNSTABLE_ID = "its id is not the same in every run"
_UNOWNED = "its text is in a file that a patch may change, or is new with the fix"
_TIMING_DEPENDENT = "it asserts on elapsed time, so a busy machine can fail it"


class BaselineOrder(NamedTuple):
    """A gold tree for a worker to measure, and the baseline that is already stored for it, if any."""

    environment: Environment
    snapshot: str
    stored: Baseline | None


def baseline_id(environment: Environment, snapshot: str, scope: Sequence[str] | None = None) -> str:
    """Return the id of the baseline of a gold tree in an environment, for its whole suite or for a scope."""
    whole_suite = stable_id(environment.id, snapshot, _BASELINE_VERSION)
    return whole_suite if scope is None else stable_id(whole_suite, scope)


def measure_baseline(home: Home, order: BaselineOrder) -> Baseline | Rejected:
    """Measure gold's baseline, or return the stored one if it is undamaged."""
    environment, snapshot, stored = order
    if stored and home.blobs.is_intact(stored.passing):
        return stored
    gold = load_tree(home.blobs, snapshot)
    try:
        first_run = run_gold_first(home, environment, gold)
        survey = survey_suite(environment.recipe, gold, first_run)
        return finish_baseline(home, environment, snapshot, survey, first_run)
    except Rejected as rejection:
        return rejection


def seconds_of_one_test(home: Home) -> float:
    """Return the CPU time after which a test is stopped in a first run."""
    return home.settings.sandbox.suite_seconds * _SHARE_OF_ONE_TEST


def run_gold_first(
    home: Home, environment: Environment, gold: Tree, scope: Sequence[str] | None = None, budget: Budget | None = None
) -> SuiteRun:
    """Make the first run of gold, which surveys the suite or its `scope`, and stops the tests that are too slow."""
    seconds = home.settings.sandbox.suite_seconds
    limits = home.limits(seconds, 2 * seconds)
    test_seconds = seconds_of_one_test(home)
    run = run_suite(home, environment, gold, limits, only=scope, test_seconds=test_seconds, survey=True, budget=budget)
    if not run.unstarted():  # A run that was cut short only shows that the suite is slow.
        _check_gold_run(home, environment, gold, run)
    return run


def _run_gold_again(
    home: Home,
    environment: Environment,
    gold: Tree,
    first_run: SuiteRun,
    targets: Sequence[str],
    scope: Sequence[str] | None,
) -> SuiteRun:
    """Run gold without the tests that were too slow, and with the canaries among `targets`."""
    seconds = home.settings.sandbox.suite_seconds
    limits = home.limits(seconds, 2 * seconds)
    run = run_suite(home, environment, gold, limits, targets, only=scope, without=first_run.stopped())
    _check_gold_run(home, environment, gold, run)
    return run


def _check_gold_run(home: Home, environment: Environment, gold: Tree, run: SuiteRun) -> None:
    """Raise `Rejected` if a run of gold is of no use, and `BadBuild` if another build might do better."""
    if run.exceeded:
        raise over_limit(RejectionReason.OVER_LIMIT_WITH_GOLD, run)
    if missing := installable_missing_modules(gold, run.errors(), environment, home.settings.build):
        raise BadBuild(RejectionReason.MISSING_MODULE, ", ".join(missing), missing)
    if not run.passed():
        error = next((error for _, error in run.errors() if error), run.last_output_line)
        raise BadBuild(RejectionReason.NO_TEST_PASSES, f"{missing_module_advice(error)} {error}".strip())
    if run.report and run.report.strangers:
        raise BadBuild(RejectionReason.INSTALLED_COPY, join_first_few(run.report.strangers))


def over_limit(reason: RejectionReason, run: SuiteRun) -> Rejected:
    """Make the rejection for a run that exceeded a limit. It is tried again if a busy machine may be the cause."""
    detail = f"they exceeded the {run.exceeded} limit; see the [sandbox] settings"
    return Rejected(reason, detail, lasting=run.exceeded not in MAYBE_LOAD)


def time_limits(runs: Sequence[SuiteRun]) -> tuple[float, float]:
    """Derive limits on CPU and wall seconds from gold's runs, with room for a slower machine and a slower fix."""
    cpu_seconds = math.ceil(_SPARE_CPU_SECONDS + _SLOWDOWN * max(run.cpu_seconds for run in runs))
    wall_seconds = math.ceil(2 * cpu_seconds + _SLOWDOWN * max(run.wall_seconds for run in runs))
    return cpu_seconds, wall_seconds


def gold_cpu_seconds(baseline: Baseline) -> float:
    """Estimate the CPU time of gold's suite from the limit that was derived from it. Only the limit is stored."""
    return (baseline.cpu_seconds - _SPARE_CPU_SECONDS) / _SLOWDOWN


def finish_baseline(
    home: Home,
    environment: Environment,
    snapshot: str,
    survey: SuiteSurvey,
    first_run: SuiteRun,
    targets: Collection[str] = (),
    scope: tuple[str, ...] | None = None,
) -> Baseline:
    """Repeat gold's run, record the calls of its tests, drop the unreliable ones, and return the baseline.

    With `targets`, the baseline serves one task, and only the tests around them are recorded.
    """
    gold = survey.with_examples(load_tree(home.blobs, snapshot))
    requirable = requirable_passes(first_run, gold, survey)
    # Only after the first run is it known where a canary will not be skipped with the tests around it.
    canary_sites = sorted(targets or requirable)
    repeats = [_run_gold_again(home, environment, gold, first_run, canary_sites, scope) for _ in range(REPEATS - 1)]
    runs = [first_run, *repeats]

    shuffled = set() if survey.roles.language.tests_have_titles else _functions_with_changing_ids(runs, gold)
    always_passed = requirable.intersection(*(run.passed() for run in runs))
    steady = sorted(test for test in always_passed if TestId(test).function not in shuffled)
    runner_changes = sorted({change for run in runs if run.report for change in run.report.runner_changes})
    for run in repeats:
        if reasons := judge_suite(run, [], steady, runner_changes).reasons:
            raise Rejected(RejectionReason.GOLD_IS_UNRELIABLE, reasons[0])
    if not steady:
        raise Rejected(RejectionReason.GOLD_IS_UNRELIABLE, "every test is flaky")

    cpu_seconds, wall_seconds = time_limits(repeats if first_run.stopped() else runs)
    tracing_limits = home.limits(4 * cpu_seconds, 4 * wall_seconds)
    traced = _tests_to_trace(runs, steady, targets)
    recording = record_suite(home, environment, gold, tracing_limits, traced) or Recording()

    repeater = Repeater(home, environment, home.limits(cpu_seconds, wall_seconds))
    flaky = find_lucky_passes(repeater, gold, runs, steady, recording, is_scoped=scope is not None)
    timing_dependent = repeater.timing_dependent(gold, set(steady) - flaky - set(targets))
    passing = [test for test in steady if test not in flaky and test not in timing_dependent]
    if not passing:
        raise Rejected(RejectionReason.GOLD_IS_UNRELIABLE, "every test is flaky")

    dropped = dict.fromkeys(timing_dependent, _TIMING_DEPENDENT)
    for test in first_run.passed():
        if not survey.owns(test):
            dropped[test] = _UNOWNED
        elif test not in requirable or TestId(test).function in shuffled:
            dropped[test] = _UNSTABLE_ID
    lost = find_lost_tests(survey.roles, gold, first_run, set(passing), dropped, is_whole_suite=scope is None)
    examples = survey.examples_file()
    sandbox = home.settings.sandbox
    return Baseline(
        id=baseline_id(environment, snapshot, scope),
        passing=home.blobs.put_json(passing),
        recording=home.blobs.put_json(recording.model_dump()),
        build=build_stamp(home, environment),
        runner_changes=runner_changes,
        cpu_seconds=cpu_seconds,
        wall_seconds=wall_seconds,
        too_slow=first_run.stopped(),
        test_data=survey.roles.data,
        withheld=survey.roles.withheld,
        doctests=home.blobs.put(examples) if examples else None,
        lost=home.blobs.put_json(lost) if lost else None,
        memory_mb=sandbox.memory_mb,
        processes=sandbox.processes,
        disk_mb=sandbox.disk_mb,
        scope=scope,
    )


def requirable_passes(run: SuiteRun, gold: Tree, survey: SuiteSurvey) -> set[str]:
    """Return the tests that passed in a run and that a verifier can require: it owns their text, and their ids last."""
    return {test for test in run.passed() if survey.owns(test) and has_stable_id(test, gold)}


def has_stable_id(test: str, gold: Tree) -> bool:
    """Tell whether a test's id will be the same on another day.

    One that holds a memory address, or a recent date that its file does not spell out, can recur three times today.
    """
    test = TestId(test)
    today = datetime.datetime.now(datetime.UTC)
    years = "|".join(str(today.year + step) for step in (-1, 0, 1))
    dates = re.findall(rf"(?:{years})(?:-\d\d-\d\d|/\d\d/\d\d|, \d+, \d+)|{today:%b}\w* \d\d?", test.in_file)
    return not _MEMORY_ADDRESS.search(test.in_file) and all(date.encode() in content(gold, test.path) for date in dates)


def _functions_with_changing_ids(runs: Sequence[SuiteRun], gold: Tree) -> set[str]:
    """Find the test functions whose cases change ids between runs, as when they come from a set.

    An id of such a function that does recur does so by luck.
    """
    ids_by_run = [set(run.report.tests) for run in runs if run.report]
    changing = set.union(*ids_by_run) - set.intersection(*ids_by_run) - set(runs[0].stopped())
    return {TestId(test).function for test in changing if has_stable_id(test, gold)}


def _tests_to_trace(runs: Sequence[SuiteRun], passing: list[str], targets: Collection[str]) -> list[str]:
    """Choose the tests whose calls are recorded: the quick ones, and of those only the nearest to any `targets`.

    Tracing is many times slower, and a slow test's calls are too slow to seal anyway.
    """
    seconds = {test: min(outcome.seconds for run in runs if (outcome := run.outcome(test))) for test in passing}
    quick = [test for test in passing if seconds[test] <= _SLOWEST_TRACED_SECONDS]
    if not targets:
        return quick or passing
    target_files = {TestId(test).path for test in targets}
    quick.sort(key=lambda test: (test not in targets, TestId(test).path not in target_files, stable_seed(test)))
    nearest = quick[:_MOST_TRACED_FOR_ONE_TASK]
    totals = itertools.accumulate(seconds[test] for test in nearest)
    return [
        test
        for test, total in zip(nearest, totals, strict=True)
        if test in targets or total <= _SECONDS_TRACED_FOR_ONE_TASK
    ]


@lru_cache(maxsize=32)
def load_passing_tests(blobs: Blobs, blob: str) -> tuple[str, ...]:
    """Load the ids of the tests that gold passes reliably, from the blob `Baseline.passing`."""
    return tuple(blobs.get_json(blob))


def load_recording(home: Home, baseline: Baseline) -> Recording:
    """Load the lines and calls that were recorded while gold's tests ran."""
    return _load_recording(home.blobs, baseline.recording)


@lru_cache(maxsize=4)
def _load_recording(blobs: Blobs, blob: str) -> Recording:
    return Recording.model_validate(blobs.get_json(blob))
