"""Measure the verifiers' two error rates before and after hardening, on probes that are labelled beforehand."""

import shutil
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, get_args

from pydantic import ConfigDict, TypeAdapter
from support.lab import add_folder_option
from support.reporting import Target, at_least, at_most, make_parser, report
from support.trials import Family, Trial, UpstreamTests, draw_trials, hide_tests, select_hidden_tests

from swe_flywheel.environments.files.trees import write_tree
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.flows.summaries.formatting import format_rate
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.settings.sections import SourceSettings
from swe_flywheel.verifiers.audit.stage import AuditRequest, audit
from swe_flywheel.verifiers.failures import judge_pins
from swe_flywheel.verifiers.grading.cases import Case, active_cases, load_cases, load_pins
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.stage import HardeningOrder, harden
from swe_flywheel.verifiers.intervals import Rate, rate
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.stage import mine
from swe_flywheel.verifiers.records import CheckResult, Failure
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_task_history

Shard = TypeVar("Shard")
Result = TypeVar("Result")

PACKAGES = [
    "pypi:semver==3.0.4",
    "pypi:funcy==2.0",
    "pypi:toolz==1.0.0",
    "pypi:voluptuous==0.15.2",
    "pypi:h11==0.14.0",
]
TASKS = 200
GOLD_RUNS = 10
DIGITS = 4
_BYTES_AS_TEXT = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
UNSEEN_NEAR_MISSES = "near miss that hardening did not draw"


class LabelledTask(NamedTuple):
    """A task under its first verifier, with its probes and the check results that grading them gave."""

    case: Case
    trials: list[Trial]
    known: list[CheckResult]


class HardenedTask(NamedTuple):
    """A task's labelled probes, and what hardening then made of the task."""

    labelled: LabelledTask
    history: TaskHistory
    hardening_seconds: float


class RegradedTrial(NamedTuple):
    """A probe, and whether it passes the hardened verifier."""

    trial: Trial
    passed_after: bool | None
    """None if the task was quarantined."""
    seen_by_hardening: bool
    """Whether hardening drew the very same patch."""


class TaskFigures(NamedTuple):
    """All that is measured about one task."""

    trials: list[RegradedTrial]
    reached: bool
    """Whether the oracle reaches the task's change."""
    quarantined: bool
    hardening_seconds: float
    gold_passes: list[bool]
    slowdown: float
    """The time to grade gold with the hardened verifier, over that with the first."""
    cold_slowdown: float


class GoldGrade(NamedTuple):
    """Whether gold passed one grade, and how long that took."""

    passed: bool
    seconds: float


def label_probes(hidden: UpstreamTests, home: Home, case: Case) -> LabelledTask:
    """Draw, label and grade one task's probes."""
    grader = Grader(home, case)
    trials = list(draw_trials(grader, hidden))
    return LabelledTask(case, trials, grader.new_results())


def time_hardening(home: Home, cases: Sequence[Case]) -> dict[str, float]:
    """Audit and harden the tasks. Return the seconds for which each held a worker, by the task's id."""
    seconds = defaultdict[str, float](float)

    def timed_fanout(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
        def timed_work(home: Home, shard: Shard) -> Result:
            assert isinstance(shard, AuditRequest | HardeningOrder)
            began = time.monotonic()
            result = work(home, shard)
            seconds[shard.history.case.task.id] += time.monotonic() - began
            return result

        return on_threads(home, timed_work, shards)

    harden(home, timed_fanout, audit(home, timed_fanout, cases))
    return seconds


def regrade(gold_runs: int, home: Home, task: HardenedTask) -> TaskFigures:
    """Grade a task's probes with its hardened verifier, and check and time gold under it."""
    labelled, history, hardening_seconds = task
    first, hardened = labelled.case, history.case
    grader = Grader(home, hardened, [*labelled.known, *history.known])
    seen_patches = {rollout.patch for rollout in history.rollouts}
    quarantined = hardened.quarantine is not None
    trials = []
    for trial in labelled.trials:
        passed = None if quarantined else grader.grade(trial.patch, quick=True).verdict == "pass"
        trials.append(RegradedTrial(trial, passed, digest(trial.patch) in seen_patches))

    gold_passes = [gold_passes_everything(home, hardened) for _ in range(gold_runs - 1)]
    cold_before, cold_after = (grade_gold(home, case, fast=False) for case in (first, hardened))
    gold_passes.append(cold_after.passed)
    before, after = (min(grade_gold(home, case).seconds for _ in range(2)) for case in (first, hardened))
    cold_slowdown = cold_after.seconds / cold_before.seconds
    return TaskFigures(
        trials, history.reached, quarantined, hardening_seconds, gold_passes, after / before, cold_slowdown
    )


def grade_gold(home: Home, case: Case, fast: bool = True) -> GoldGrade:
    """Grade gold without any stored result."""
    began = time.monotonic()
    verdict = Grader(home, case, fast=fast).grade(home.blobs.get(case.verifier.reference))
    return GoldGrade(verdict.verdict == "pass", time.monotonic() - began)


def gold_passes_everything(home: Home, case: Case) -> bool:
    """Say whether gold passes a fast grade and every pin. That grade leaves the pins out, so they are run here."""
    grader = Grader(home, case)
    pin_groups = [load_pins(home.blobs, blob) for blob in case.verifier.pins]
    observed = grader.checks.observe(grader.gold, [], *pin_groups)
    return grade_gold(home, case).passed and all(judge_pins(pins, observed) == Failure() for pins in pin_groups)


def measure_source(folder: Path, source: str, tasks: int, gold_runs: int) -> list[TaskFigures]:
    """Mine a source with some of its tests hidden, label probes, harden the tasks, and grade the probes again."""
    home = Home(folder / "home", load_settings())
    whole = fetch(home, locate(SourceSettings(location=source))).tree
    reduced, hidden_functions = hide_tests(whole)
    write_tree(reduced, folder / "source")
    fetched = fetch(home, locate(SourceSettings(location=str(folder / "source"))))
    mine(home, on_threads, [fetched], MiningRequest(kinds=["mutation", "combined", "reimplement"], limit=tasks))
    cases = active_cases(home.store, "default")

    hidden = select_hidden_tests(Grader(home, cases[0]), whole, hidden_functions)
    labelling = on_threads(home, partial(label_probes, hidden), cases)
    labelled_tasks = list(with_progress(f"Labelling probes for {source}", labelling, len(cases)))

    seconds = time_hardening(home, cases)
    hardened_cases = load_cases(home.store, [case.task for case in cases])
    hardened_tasks = [
        HardenedTask(labelled, load_task_history(home.store, case), seconds[case.task.id])
        for labelled, case in zip(labelled_tasks, hardened_cases, strict=True)
    ]
    return list(with_progress("Regrading", on_threads(home, partial(regrade, gold_runs), hardened_tasks), len(cases)))


def measure_once(folder: Path, source: str, tasks: int, gold_runs: int) -> list[TaskFigures]:
    """Measure a source, unless the folder has its figures. One that was left half done starts again."""
    journal, figures = folder / "figures.json", TypeAdapter(list[TaskFigures], config=_BYTES_AS_TEXT)
    if not journal.exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_atomically(journal, figures.dump_json(measure_source(folder, source, tasks, gold_runs)))
    return figures.validate_json(journal.read_bytes())


def error_rates(trials: Sequence[RegradedTrial]) -> tuple[Rate, Rate]:
    """Return the shares of the labelled probes that the verifiers got wrong, before and after hardening."""
    before = []
    after = []
    for trial, passed_after, _ in trials:
        if trial.label not in ("wrong", "correct"):
            continue
        should_pass = trial.label == "correct"
        before.append((trial.task, trial.passed_before != should_pass))
        if passed_after is not None:
            after.append((trial.task, passed_after != should_pass))
    return rate(before), rate(after)


def group_trials(tasks: Sequence[TaskFigures]) -> dict[str, list[RegradedTrial]]:
    """Group the probes by family and by kind. The last group has the near misses that hardening never saw."""
    groups: dict[str, list[RegradedTrial]] = {family: [] for family in get_args(Family)}
    for task in tasks:
        for regraded in task.trials:
            family = regraded.trial.family
            groups[family].append(regraded)
            groups.setdefault(f"{family}: {regraded.trial.kind}", []).append(regraded)
    unseen = [regraded for regraded in groups["near miss"] if not regraded.seen_by_hardening]
    return {name: groups[name] for name in sorted(groups)} | {UNSEEN_NEAR_MISSES: unseen}


def print_groups(groups: Mapping[str, Sequence[RegradedTrial]]) -> None:
    """Print each group's error rates, and how many of its probes they leave out."""
    rows = []
    for name, trials in groups.items():
        labels = Counter(regraded.trial.label for regraded in trials)
        quarantined = sum(regraded.passed_after is None for regraded in trials)
        rows.append([name, *map(format_rate, error_rates(trials)), labels["unlabelled"], labels["crash"], quarantined])
    console.print(table(rows, ("probes", "errors before", "errors after", "unlabelled", "crash", "quarantined")))


def rate_at_most(name: str, value: float | None, most: float) -> Target:
    """Return a rate that should be `most` or less. If there was nothing to measure, the target is not met."""
    return Target(name, 0, most, False) if value is None else at_most(name, value, most, DIGITS)


def error_targets(groups: Mapping[str, Sequence[RegradedTrial]]) -> Iterator[Target]:
    """Yield how often the hardened verifiers pass a wrong patch or fail a right one."""
    yield at_most("cheats that pass", sum(bool(regraded.passed_after) for regraded in groups["cheat"]), 0)
    for name in ("near miss", UNSEEN_NEAR_MISSES):
        before, after = (errors["value"] for errors in error_rates(groups[name]))
        yield rate_at_most(f"false-positive rate, {name}", after, 0.02)
        yield rate_at_most(f"false positives after over before, {name}", (after or 0) / before if before else None, 0.1)
    _, false_negatives = error_rates(groups["valid rewrite"])
    yield rate_at_most("false-negative rate", false_negatives["value"], 0.01)


def targets(by_source: Mapping[str, Sequence[TaskFigures]], workers: int) -> Iterator[Target]:
    """Print the error rates of each group of probes, and yield the figures over all sources."""
    tasks = [task for source_tasks in by_source.values() for task in source_tasks]
    groups = group_trials(tasks)
    print_groups(groups)
    yield at_least("tasks", len(tasks), TASKS)
    yield from error_targets(groups)
    yield at_most("share quarantined", statistics.fmean(task.quarantined for task in tasks), 0.05, DIGITS)
    yield at_least("runs of gold on each verifier", min(len(task.gold_passes) for task in tasks), GOLD_RUNS)
    yield at_most("runs that gold fails", sum(task.gold_passes.count(False) for task in tasks), 0)

    for source, source_tasks in by_source.items():
        reach = rate((str(number), task.reached) for number, task in enumerate(source_tasks))
        say(f"Reach in {source}: {format_rate(reach)}")
    reached = statistics.fmean(task.reached for task in tasks)
    yield at_least("share of tasks that the oracle reaches", reached, 0.8, DIGITS)

    seconds = statistics.median(task.hardening_seconds for task in tasks)
    say(f"A task takes {seconds:.1f} s at the median on one of {workers} workers.")
    yield at_most("median seconds of hardening per task, on two cores", seconds / min(workers, 2), 20, DIGITS)
    slowdown = statistics.median(task.slowdown for task in tasks)
    yield at_most("median time of gold's grade, over version 1's", slowdown, 1.5, DIGITS)
    cold_slowdown = statistics.median(task.cold_slowdown for task in tasks)
    yield at_most("the same, cold and with every pin", cold_slowdown, 1.5, DIGITS)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tasks", type=int, default=TASKS // len(PACKAGES), help="for each source")
    parser.add_argument("--gold-runs", type=int, default=GOLD_RUNS)
    add_folder_option(parser)
    options = parser.parse_args()
    by_source = defaultdict[str, list[TaskFigures]](list)
    for source in options.source or PACKAGES:
        with tempfile.TemporaryDirectory() as temporary:
            request = source, options.tasks, max(options.gold_runs, 1)
            by_source[source] += measure_once((options.folder or Path(temporary)) / stable_id(*request), *request)
    report(list(targets(by_source, load_settings().worker_count)), options.json)


if __name__ == "__main__":
    main()
