"""Running a gold tree three times, to learn which tests can be relied on and what they cost."""

import datetime
import itertools
import math
import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from swe_flywheel.environments.builds.builder import build_stamp
from swe_flywheel.environments.execution.run_tests import Recording, SuiteRun, function_of, record_suite, run_suite
from swe_flywheel.environments.files.trees import Tree, content, load_tree
from swe_flywheel.environments.records import BadBuild, Environment, Rejected
from swe_flywheel.environments.requirements.missing_modules import advice_for, missing_modules
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.baselines.first_run import Survey, survey
from swe_flywheel.verifiers.baselines.lost_tests import find_lost
from swe_flywheel.verifiers.baselines.unstable_tests import ROUNDS, Repeater, draws_on_import, module_of, suspects
from swe_flywheel.verifiers.failures import MAYBE_LOAD, judge_suite
from swe_flywheel.verifiers.records import Baseline

REPEATS = 3
_VERSION = 2
"""Raise it when a new baseline would hold more than a stored one, so that new tasks get their own."""
_SLOWEST_TRACED_SECONDS, _TRACED_AROUND_TARGETS = 0.25, 150
_SHARE_OF_ONE_TEST = 0.05
_REPEATING_SECONDS, _PATIENT_SECONDS = 2, 15
_SHUFFLED = "its id is not the same in every run"
_UNOWNED = "its text is in a file that a patch may change, or is new with the fix"
_ADDRESS = re.compile(r"at 0x[0-9a-f]{6,}", re.I)


def baseline_id(environment: Environment, snapshot: str) -> str:
    return stable_id(environment.id, snapshot, _VERSION)


def run_gold(
    home: Home, environment: Environment, gold: Tree, targets: Sequence[str] = (), first: SuiteRun | None = None
) -> SuiteRun:
    """The first run surveys the suite and finds the tests that are too slow. The others leave those out."""
    seconds = home.settings.sandbox.suite_seconds
    limits, each = home.limits(seconds, 2 * seconds), 0 if first else seconds * _SHARE_OF_ONE_TEST
    run = run_suite(
        home,
        environment,
        gold,
        limits,
        targets,
        without=first.stopped() if first else (),
        test_seconds=each,
        survey=not first,
    )
    if run.exceeded:
        raise capped("with gold", run)
    if missing := missing_modules(gold, run.errors(), environment, home.settings.build):
        raise BadBuild("the tests lack a module", ", ".join(missing), missing)
    if not run.passed():
        error = next((error for _, error in run.errors() if error), run.last_words)
        raise BadBuild("no test passes with gold", f"{advice_for(error)} {error}".strip())
    if run.report and run.report.strangers:
        raise BadBuild("the tests import an installed copy", some(run.report.strangers))
    return run


def measure_baseline(home: Home, order: tuple[Environment, str, Baseline | None]) -> Baseline | Rejected:
    """Measure gold's baseline, or return the order's stored one."""
    environment, snapshot, known = order
    if known and home.blobs.is_whole(known.passing):
        return known
    gold = load_tree(home.blobs, snapshot)
    try:
        first = run_gold(home, environment, gold)
        return take_baseline(home, environment, snapshot, survey(environment.recipe, gold, first), first)
    except Rejected as rejection:
        return rejection


def capped(how: str, run: SuiteRun) -> Rejected:
    detail = f"the cap on {run.exceeded}; see the [sandbox] settings"
    return Rejected(f"the tests pass a cap {how}", detail, lasting=run.exceeded not in MAYBE_LOAD)


def caps(runs: Sequence[SuiteRun]) -> tuple[float, float]:
    """CPU and wall seconds, with room for a slower machine and a slower right answer."""
    cpu = math.ceil(5 + 4 * max(run.cpu_seconds for run in runs))
    return cpu, math.ceil(2 * cpu + 4 * max(run.wall_seconds for run in runs))


def take_baseline(
    home: Home,
    environment: Environment,
    snapshot: str,
    found: Survey,
    first: SuiteRun,
    targets: Collection[str] = (),
) -> Baseline:
    """With `targets`, the baseline serves one task, and only the tests around them are recorded."""
    # Only after the first run is it known where a canary will not be skipped with the tests around it.
    gold = found.with_examples(load_tree(home.blobs, snapshot))
    lasting = lasting_passes(first, gold, found)
    runs = [first, *(run_gold(home, environment, gold, sorted(targets or lasting), first) for _ in range(REPEATS - 1))]
    in_python = environment.recipe.runner == "pytest"
    shuffled = _shuffled_functions(runs, gold) if in_python else set()
    steady = lasting.intersection(*(run.passed() for run in runs))
    passing = sorted(test for test in steady if function_of(test) not in shuffled)
    changes = sorted({change for run in runs if run.report for change in run.report.runner_changes})
    reasons = [reason for run in runs[1:] for reason in judge_suite(run, [], passing, changes).reasons]
    if reasons or not passing:
        raise Rejected("gold does not pass three times", next(iter(reasons), "every test is flaky"))
    cpu, wall = caps(runs[1:] if first.stopped() else runs)
    traced = _worth_tracing(runs, passing, targets)
    recording = record_suite(home, environment, gold, home.limits(4 * cpu, 4 * wall), traced) if in_python else None
    recording, repeater = recording or Recording(), Repeater(home, environment, home.limits(cpu, wall))
    flaky = _flaky(repeater, gold, runs, passing, recording)
    timed = repeater.timing_dependent(gold, set(passing) - flaky - set(targets))
    if not (passing := [test for test in passing if test not in flaky and test not in timed]):
        raise Rejected("gold does not pass three times", "every test is flaky")
    dropped = {test: _SHUFFLED for test in first.passed() if test not in lasting or function_of(test) in shuffled}
    dropped |= {test: _UNOWNED for test in first.passed() if not found.owns(test)}
    dropped |= dict.fromkeys(timed, "it asserts on elapsed time, so a busy machine can fail it")
    lost, examples = find_lost(found.roles, gold, first, set(passing), dropped), found.examples_file()
    return Baseline(
        id=baseline_id(environment, snapshot),
        passing=home.blobs.put_json(passing),
        recording=home.blobs.put_json(recording.model_dump()),
        build=build_stamp(home, environment),
        runner_changes=changes,
        cpu_seconds=cpu,
        wall_seconds=wall,
        too_slow=first.stopped(),
        test_data=found.roles.data,
        withheld=found.roles.withheld,
        doctests=home.blobs.put(examples) if examples else None,
        lost=home.blobs.put_json(lost) if lost else None,
        **home.settings.sandbox.model_dump(include={"memory_mb", "processes", "disk_mb"}),
    )


def _flaky(
    repeater: Repeater, gold: Tree, runs: Sequence[SuiteRun], passing: list[str], recording: Recording
) -> set[str]:
    """The tests that passed every run by luck. Those that may have are run many more times, as far as that is quick."""
    flipped = set.union(*(run.passed() for run in runs)) - set.intersection(*(run.passed() for run in runs))
    flipped = {test for test in flipped if all(run.outcome(test) for run in runs)}
    modules = set(map(module_of, flipped))
    neighbours = {test for test in passing if module_of(test) in modules}
    seconds = max(_REPEATING_SECONDS, runs[-1].cpu_seconds)
    likely = suspects(gold, set(passing) - neighbours, recording)
    costs = itertools.accumulate(ROUNDS * outcome.seconds for test in likely if (outcome := runs[-1].outcome(test)))
    quick = [test for test, cost in zip(likely, costs, strict=True) if cost <= seconds]
    found = repeater.flaky(gold, neighbours | flipped, _PATIENT_SECONDS) | repeater.flaky(gold, quick, 2 * seconds)
    if len(modules) > 1:  # Then any test may be flaky.
        found |= repeater.flaky(gold, set(passing) - neighbours - found, _PATIENT_SECONDS)
    # What flips between runs and not between forks drew its luck when it was imported.
    unexplained = set(map(module_of, flipped - found))
    afresh = {test for test in passing if module_of(test) in unexplained or draws_on_import(gold, test)}
    return found | repeater._replace(afresh=True).flaky(
        gold, afresh - found, _PATIENT_SECONDS if unexplained else seconds
    )


def _shuffled_functions(runs: Sequence[SuiteRun], gold: Tree) -> set[str]:
    """Those whose cases change ids between runs, as when they come from a set. An id that recurs does so by luck."""
    seen = [set(run.report.tests) for run in runs if run.report]
    fleeting = set.union(*seen) - set.intersection(*seen) - set(runs[0].stopped())
    return {function_of(test) for test in fleeting if has_a_lasting_id(test, gold)}


def _worth_tracing(runs: Sequence[SuiteRun], passing: list[str], targets: Collection[str]) -> list[str]:
    """Tracing is many times slower, and a slow test's calls are too slow to seal anyway."""
    seconds = {test: min(outcome.seconds for run in runs if (outcome := run.outcome(test))) for test in passing}
    quick = [test for test in passing if seconds[test] <= _SLOWEST_TRACED_SECONDS]
    if not targets:
        return quick or passing
    modules = {test.partition("::")[0] for test in targets}
    quick.sort(key=lambda test: (test not in targets, test.partition("::")[0] not in modules, stable_seed(test)))
    return quick[:_TRACED_AROUND_TARGETS]


@lru_cache(maxsize=32)
def passing_tests(blobs: Blobs, name: str) -> tuple[str, ...]:
    return tuple(blobs.get_json(name))


def load_recording(home: Home, baseline: Baseline) -> Recording:
    return _recording(home.blobs, baseline.recording)


@lru_cache(maxsize=4)
def _recording(blobs: Blobs, name: str) -> Recording:
    return Recording.model_validate(blobs.get_json(name))


def lasting_passes(run: SuiteRun, gold: Tree, found: Survey) -> set[str]:
    return {test for test in run.passed() if found.owns(test) and has_a_lasting_id(test, gold)}


def has_a_lasting_id(test: str, gold: Tree) -> bool:
    """An id with an address in it, or a recent date that was computed, can recur three times and not tomorrow."""
    path, _, name = test.partition("::")
    today = datetime.datetime.now(datetime.UTC)
    years = "|".join(str(today.year + step) for step in (-1, 0, 1))
    dates = re.findall(rf"(?:{years})(?:-\d\d-\d\d|/\d\d/\d\d|, \d+, \d+)|{today:%b}\w* \d\d?", name)
    return not _ADDRESS.search(name) and all(date.encode() in content(gold, path) for date in dates)
