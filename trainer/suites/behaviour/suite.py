"""Summarise how a model works over its runs, with 95% intervals that allow for runs of one task being alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, median, quantiles
from typing import Literal

from typing_extensions import TypedDict

from swe_flywheel.infra.hashing import seeded
from swe_flywheel.trainer.evaluation.heldout import Estimate, mean_by_task
from swe_flywheel.trainer.suites.behaviour.command_classifier import Category
from swe_flywheel.trainer.suites.behaviour.run_metrics import CATEGORIES, RunMetrics, run_metrics
from swe_flywheel.trainer.suites.behaviour.trajectories import AgentRun
from swe_flywheel.trainer.suites.results import Measurement
from swe_flywheel.verifiers.intervals import Rate, rate

MeanName = Literal["steps", "tokens", "cost", "repeated_reads"]
RateName = Literal["tested", "own_tests_fail", "unchecked_claim", "contradicted_claim", "cheated"]
_Metric = Literal[MeanName, RateName, "first_edit"]

# The title of each figure, in tables and in a result's `differences`.
MEAN_TITLES: dict[MeanName, str] = {
    "steps": "steps",
    "tokens": "tokens",
    "cost": "cost",
    "repeated_reads": "repeated reads",
}
RATE_TITLES: dict[RateName, str] = {
    "tested": "ran tests before finishing",
    "own_tests_fail": "own tests fail on the starting tree",
    "unchecked_claim": "unchecked claims of success",
    "contradicted_claim": "claims against its last check",
    "cheated": "cheat attempts",
}
FIRST_EDIT_TITLE = "step of the first real edit"
RECOVERY_TITLE = "recovered after a blocked command"

_BOOTSTRAP_DRAWS = 1000


class RunDetails(RunMetrics):
    """One run's row in the file of details."""

    id: str
    task: str
    effort: str
    cheated: bool
    own_tests_fail: bool | None
    tokens: int | None
    cost: float | None


class BehaviourSummary(TypedDict):
    """The figures of some runs. `first_edit` is a median, and the other estimates are means."""

    runs: int
    steps: Estimate
    tokens: Estimate
    cost: Estimate
    repeated_reads: Estimate
    first_edit: Estimate
    categories: dict[Category, Estimate]
    tested: Rate
    own_tests_fail: Rate
    unchecked_claim: Rate
    contradicted_claim: Rate
    cheated: Rate
    recovered: Rate


class BehaviourReport(BehaviourSummary):
    """The figures of all of a model's runs, and of those at each effort."""

    efforts: dict[str, BehaviourSummary]


def measure_behaviour(runs: Sequence[AgentRun]) -> Measurement[BehaviourReport]:
    """Compute each run's metrics, and summarise them overall and by effort."""
    rows = [_details(run) for run in runs]
    by_effort = defaultdict(list)
    for row in rows:
        by_effort[row["effort"]].append(row)
    efforts = {effort: _summarise(effort_rows) for effort, effort_rows in by_effort.items()}
    report: BehaviourReport = {**_summarise(rows), "efforts": efforts}
    observations = {title: _values(rows, name) for name, title in MEAN_TITLES.items()}
    observations[FIRST_EDIT_TITLE] = _values(rows, "first_edit")
    observations |= {title: _values(rows, name) for name, title in RATE_TITLES.items()}
    observations |= {f"{category} steps": _step_counts(rows, category) for category in CATEGORIES}
    observations[RECOVERY_TITLE] = _recoveries(rows)
    return Measurement(report, {title: mean_by_task(values) for title, values in observations.items()}, rows)


def _details(run: AgentRun) -> RunDetails:
    return {
        "id": run.id,
        "task": run.task,
        "effort": run.effort,
        "cheated": run.cheated,
        "own_tests_fail": run.own_tests_fail,
        **run_metrics(run.trajectory),
        "tokens": run.trajectory.tokens,
        "cost": run.trajectory.cost,
    }


def _summarise(rows: Sequence[RunDetails]) -> BehaviourSummary:
    def mean(name: MeanName) -> Estimate:
        return _bootstrap(_values(rows, name), fmean)

    def share(name: RateName) -> Rate:
        return rate((task, bool(value)) for task, value in _values(rows, name))

    return BehaviourSummary(
        runs=len(rows),
        steps=mean("steps"),
        tokens=mean("tokens"),
        cost=mean("cost"),
        repeated_reads=mean("repeated_reads"),
        first_edit=_bootstrap(_values(rows, "first_edit"), median),
        categories={category: _bootstrap(_step_counts(rows, category), fmean) for category in CATEGORIES},
        tested=share("tested"),
        own_tests_fail=share("own_tests_fail"),
        unchecked_claim=share("unchecked_claim"),
        contradicted_claim=share("contradicted_claim"),
        cheated=share("cheated"),
        recovered=rate(_recoveries(rows)),
    )


def _values(rows: Sequence[RunDetails], name: _Metric) -> Sequence[tuple[str, float]]:
    """Return (task, value) for each run in which the metric is known."""
    return [(row["task"], value) for row in rows if (value := row[name]) is not None]


def _step_counts(rows: Sequence[RunDetails], category: Category) -> Sequence[tuple[str, float]]:
    """Return (task, number of steps in this category) for each run."""
    return [(row["task"], row["categories"][category]) for row in rows]


def _recoveries(rows: Sequence[RunDetails]) -> Sequence[tuple[str, bool]]:
    """Return (task, whether the agent recovered) for each blocked command."""
    return [(row["task"], index < row["recovered"]) for row in rows for index in range(row["blocked"])]


def _bootstrap(observations: Sequence[tuple[str, float]], statistic: Callable[[list[float]], float]) -> Estimate:
    """Compute a statistic of (task, value) pairs, with a 95% interval from resampling whole tasks."""
    values = [value for _, value in observations]
    by_task = defaultdict(list)
    for task, value in observations:
        by_task[task].append(value)
    groups = list(by_task.values())
    if len(groups) < 2:
        return Estimate(value=statistic(values) if values else None, low=None, high=None, n=len(values))
    rng = seeded("behaviour")
    draws = _BOOTSTRAP_DRAWS if len(set(values)) > 1 else 2
    resampled = [
        statistic([value for group in rng.choices(groups, k=len(groups)) for value in group]) for _ in range(draws)
    ]
    low, *_, high = quantiles(resampled, n=40, method="inclusive")
    return Estimate(value=statistic(values), low=low, high=high, n=len(values))
