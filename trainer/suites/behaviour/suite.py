"""How a model works, summed over its runs, with 95% intervals that allow for runs of one task being alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, median, quantiles
from typing import Any

from swe_flywheel.infra.hashing import seeded
from swe_flywheel.trainer.evaluation.heldout import Gain
from swe_flywheel.trainer.suites.behaviour.run_metrics import CATEGORIES, habits_of
from swe_flywheel.trainer.suites.behaviour.trajectories import AgentRun
from swe_flywheel.trainer.suites.results import Measured, by_task
from swe_flywheel.verifiers.intervals import rate

Row = dict[str, Any]
MEANS = {"steps": "steps", "tokens": "tokens", "cost": "cost", "repeated_reads": "repeated reads"}
RATES = {
    "tested": "ran tests before finishing",
    "own_tests_fail": "own tests fail on the starting tree",
    "unchecked_claim": "unchecked claims of success",
    "contradicted_claim": "claims against its last check",
    "cheated": "cheat attempts",
}
FIRST_EDIT, RECOVERY = "step of the first real edit", "recovered after a blocked command"
_DRAWS = 1000


def measure(runs: Sequence[AgentRun]) -> Measured:
    rows = [_row(one) for one in runs]
    efforts = dict.fromkeys(one.effort for one in runs)
    report = _summary(rows) | {"efforts": {at: _summary([r for r in rows if r["effort"] == at]) for at in efforts}}
    named = MEANS | {"first_edit": FIRST_EDIT} | RATES
    figures = {told: by_task(_values(rows, name)) for name, told in named.items()}
    figures |= {f"{name} steps": by_task(_in_category(rows, name)) for name in CATEGORIES}
    return Measured(report, figures | {RECOVERY: by_task(_recoveries(rows))}, rows)


def _row(run: AgentRun) -> Row:
    about = {name: value for name, value in run._asdict().items() if name != "course"}
    return about | habits_of(run.course)._asdict() | {"tokens": run.course.tokens, "cost": run.course.cost}


def _summary(rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "runs": len(rows),
        **{name: _estimate(_values(rows, name), fmean) for name in MEANS},
        "first_edit": _estimate(_values(rows, "first_edit"), median),
        "categories": {name: _estimate(_in_category(rows, name), fmean) for name in CATEGORIES},
        **{name: rate(_values(rows, name)) for name in RATES},
        "recovered": rate(_recoveries(rows)),
    }


def _values(rows: Sequence[Row], name: str) -> list[tuple[str, Any]]:
    return [(one["task"], one[name]) for one in rows if one[name] is not None]


def _in_category(rows: Sequence[Row], name: str) -> list[tuple[str, Any]]:
    return [(one["task"], one["categories"][name]) for one in rows]


def _recoveries(rows: Sequence[Row]) -> list[tuple[str, bool]]:
    return [(one["task"], at < one["recovered"]) for one in rows for at in range(one["blocked"])]


def _estimate(observations: Sequence[tuple[str, float]], statistic: Callable[[list[float]], float]) -> Gain:
    """With a bootstrap over tasks."""
    tasks, chance, values = defaultdict(list), seeded("behaviour"), [value for _, value in observations]
    for task, value in observations:
        tasks[task].append(value)
    if len(groups := list(tasks.values())) < 2:
        return Gain(value=statistic(values) if values else None, low=None, high=None, n=len(values))
    draws = range(_DRAWS if len(set(values)) > 1 else 2)
    drawn = [statistic([one for group in chance.choices(groups, k=len(groups)) for one in group]) for _ in draws]
    low, *_, high = quantiles(drawn, n=40, method="inclusive")
    return Gain(value=statistic(values), low=low, high=high, n=len(values))
