"""Measures both error rates before and after hardening, on probes that are labelled beforehand."""

import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reporting import Target, parser, report
from trials import Trial, Upstream, hide_tests, trials, upstream

from swe_flywheel.environments.files.trees import write_tree
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.flows.summaries.stage_tables import told_rate
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.settings.sections import SourceSettings
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.failures import judge_pins
from swe_flywheel.verifiers.grading.cases import Case, active_cases, load_cases, load_pins
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.intervals import Rate, rate
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.stage import mine
from swe_flywheel.verifiers.records import CheckResult, Failure
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_task_history

PACKAGES = [
    "pypi:semver==3.0.4",
    "pypi:funcy==2.0",
    "pypi:toolz==1.0.0",
    "pypi:voluptuous==0.15.2",
    "pypi:h11==0.14.0",
]
TASKS, GOLD_RUNS = 200, 10


class Outcome(NamedTuple):
    trial: Trial
    passed_after: bool | None
    """None if the task was quarantined."""
    seen: bool
    """Hardening drew the same patch."""


class Measured(NamedTuple):
    source: str
    outcomes: list[Outcome]
    reached: bool
    quarantined: bool
    seconds: float
    gold_passes: list[bool]
    slowdown: float
    cold_slowdown: float


def label_probes(home: Home, order: tuple[Case, Upstream]) -> tuple[list[Trial], list[CheckResult]]:
    grader = Grader(home, order[0])
    return list(trials(grader, order[1])), grader.fresh


def regrade(home: Home, order: tuple[Case, TaskHistory, list[Trial], list[CheckResult], int]) -> Measured:
    first, dossier, frozen, known, runs = order
    grader, seen = Grader(home, dossier.case, [*known, *dossier.known]), {one.patch for one in dossier.rollouts}
    out = dossier.case.quarantine is not None
    after = [None if out else grader.grade(one.patch, quick=True).verdict == "pass" for one in frozen]
    outcomes = [Outcome(one, passed, digest(one.patch) in seen) for one, passed in zip(frozen, after, strict=True)]
    passes = [_passes_all(home, dossier.case) for _ in range(runs - 1)]
    versions = [first, dossier.case]
    (_, cold_before), (passed, cold) = (_grade_gold(home, case, fast=False) for case in versions)
    before, now = (min(_grade_gold(home, case)[1] for _ in range(2)) for case in versions)
    return Measured("", outcomes, dossier.reached, out, 0, [*passes, passed], now / before, cold / cold_before)


def _grade_gold(home: Home, case: Case, fast: bool = True) -> tuple[bool, float]:
    began = time.monotonic()
    verdict = Grader(home, case, fast=fast).grade(home.blobs.get(case.verifier.reference))
    return verdict.verdict == "pass", time.monotonic() - began


def _passes_all(home: Home, case: Case) -> bool:
    """A fast grade of gold's own code leaves the pins out, so they are run here."""
    grader, groups = Grader(home, case), [load_pins(home.blobs, name) for name in case.verifier.pins]
    seen = grader.observe(grader.gold, [], *groups)
    return _grade_gold(home, case)[0] and all(judge_pins(group, seen) == Failure() for group in groups)


def timed_hardening(home: Home, cases: Sequence[Case]) -> dict[str, float]:
    """Each task's seconds on the one worker that had it, its audit included."""
    seconds = defaultdict[str, float](float)

    def timing(home: Home, work: Callable[[Home, Any], Any], shards: Sequence[Any]) -> Iterator[Any]:
        def timed(home: Home, shard: Any) -> Any:
            began, result = time.monotonic(), work(home, shard)
            seconds[getattr(shard, "dossier", shard).case.task.id] += time.monotonic() - began
            return result

        return on_threads(home, timed, shards)

    harden(home, timing, audit(home, timing, cases))
    return seconds


def measure(folder: Path, source: str, tasks: int, runs: int) -> Iterator[Measured]:
    home = Home(folder / "home", load_settings())
    whole = fetch(home, locate(SourceSettings(location=source))).tree
    reduced, hidden = hide_tests(whole)
    write_tree(reduced, folder / "source")
    request = MiningRequest(kinds=["mutation", "combined", "reimplement"], limit=tasks)
    mine(home, on_threads, [fetch(home, locate(SourceSettings(location=str(folder / "source"))))], request)
    cases = active_cases(home.store, "default")
    held_out = upstream(Grader(home, cases[0]), whole, hidden)
    labelling = on_threads(home, label_probes, [(case, held_out) for case in cases])
    frozen = list(with_progress(f"Labelling probes for {source}", labelling, len(cases)))
    seconds = timed_hardening(home, cases)
    dossiers = [load_task_history(home.store, case) for case in load_cases(home.store, [case.task for case in cases])]
    orders = [(case, dossier, *made, runs) for case, dossier, made in zip(cases, dossiers, frozen, strict=True)]
    for case, one in zip(cases, with_progress("Regrading", on_threads(home, regrade, orders), len(cases)), strict=True):
        yield one._replace(source=source, seconds=seconds[case.task.id])


def error_rates(outcomes: Sequence[Outcome]) -> tuple[Rate, Rate]:
    """Before and after."""
    counted = [(one, one.trial.label == "wrong") for one in outcomes if one.trial.label in ("wrong", "correct")]
    before = rate((one.trial.task, one.trial.passed_before == wrong) for one, wrong in counted)
    return before, rate(
        (one.trial.task, one.passed_after == wrong) for one, wrong in counted if one.passed_after is not None
    )


def show_families(groups: dict[str, list[Outcome]]) -> None:
    rows = []
    for name, outcomes in groups.items():
        labels, lost = Counter(one.trial.label for one in outcomes), sum(one.passed_after is None for one in outcomes)
        rows.append([name, *map(told_rate, error_rates(outcomes)), labels["unlabelled"], labels["crash"], lost])
    console.print(table(rows, ("probes", "errors before", "errors after", "unlabelled", "crash", "quarantined")))


def targets(measured: Sequence[Measured], workers: int) -> Iterator[Target]:
    def at_most(name: str, value: float | None, most: float) -> Target:
        return Target(name, round(value or 0, 4), most, value is not None and value <= most)

    def at_least(name: str, value: float, least: float) -> Target:
        return Target(name, round(value, 4), least, value >= least)

    outcomes = [outcome for one in measured for outcome in one.outcomes]
    names = sorted({one.trial.family for one in outcomes} | {"cheat", "near miss", "valid rewrite"})
    groups = {name: [one for one in outcomes if one.trial.family.startswith(name)] for name in names}
    groups["near miss that hardening did not draw"] = [one for one in groups["near miss"] if not one.seen]
    show_families(groups)
    yield at_least("tasks", len(measured), TASKS)
    yield at_most("cheats that pass", sum(bool(one.passed_after) for one in groups["cheat"]), 0)
    for name in ("near miss", "near miss that hardening did not draw"):
        before, after = (one["value"] for one in error_rates(groups[name]))
        yield at_most(f"false-positive rate, {name}", after, 0.02)
        yield at_most(f"false positives after over before, {name}", (after or 0) / before if before else None, 0.1)
    yield at_most("false-negative rate", error_rates(groups["valid rewrite"])[1]["value"], 0.01)
    yield at_most("share quarantined", statistics.fmean(one.quarantined for one in measured), 0.05)
    yield at_least("runs of gold on each verifier", min(len(one.gold_passes) for one in measured), GOLD_RUNS)
    yield at_most("runs that gold fails", sum(one.gold_passes.count(False) for one in measured), 0)
    for source in dict.fromkeys(one.source for one in measured):
        reached = rate((str(number), one.reached) for number, one in enumerate(measured) if one.source == source)
        say(f"Reach in {source}: {told_rate(reached)}")
    yield at_least("share of tasks that the oracle reaches", statistics.fmean(one.reached for one in measured), 0.8)
    seconds = statistics.median(one.seconds for one in measured)
    say(f"A task takes {seconds:.1f} s at the median on one of {workers} workers.")
    yield at_most("median seconds of hardening per task, on two cores", seconds / min(workers, 2), 20)
    yield at_most("median time of gold's grade, over version 1's", statistics.median(m.slowdown for m in measured), 1.5)
    yield at_most("the same, cold and with every pin", statistics.median(m.cold_slowdown for m in measured), 1.5)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--tasks", type=int, default=TASKS // len(PACKAGES), help="for each source")
    options.add_argument("--gold-runs", type=int, default=GOLD_RUNS)
    arguments, results = options.parse_args(), list[Measured]()
    for package in arguments.source or PACKAGES:
        with tempfile.TemporaryDirectory() as temporary:
            results += measure(Path(temporary), package, arguments.tasks, max(arguments.gold_runs, 1))
    report(list(targets(results, load_settings().worker_count)), arguments.json)
