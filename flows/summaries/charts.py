"""Chooses what the charts of training and of the loop show. `infra/charts.py` draws them."""

from collections.abc import Sequence

from swe_flywheel.flows.results import IterationResult
from swe_flywheel.infra.charts import Chart, ChartPoint
from swe_flywheel.trainer.evaluation.plots import cost_chart, percent_point
from swe_flywheel.trainer.rl.step_metrics import StepReport


def reward_chart(steps: Sequence[StepReport]) -> Chart:
    """Return the chart of the mean reward at each training step."""
    return _chart_by_step("Mean reward", [step["reward"] for step in steps])


def kl_chart(steps: Sequence[StepReport]) -> Chart:
    """Return the chart of the KL between the sampler and the trainer at each training step."""
    return _chart_by_step("Inference-training KL per token", [step["kl"] for step in steps])


def loop_charts(iterations: Sequence[IterationResult]) -> list[Chart]:
    """Return the report's charts: progress over all these iterations, and the last one's evaluation."""
    steps = [step for iteration in iterations for step in iteration["stages"]["train"]["steps"]]
    task_counts = [ChartPoint(number, iteration["tasks"]) for number, iteration in enumerate(iterations, 1)]
    charts = [
        _error_rate_chart(iterations),
        _solve_rate_chart(iterations),
        Chart("Active tasks", "iteration", {"": task_counts}),
        reward_chart(steps),
        kl_chart(steps),
    ]
    if iterations:
        charts.append(cost_chart(iterations[-1]["stages"]["evaluate"]))
    return charts


def _chart_by_step(title: str, values: Sequence[float]) -> Chart:
    return Chart(title, "training step", {"": [ChartPoint(step, value) for step, value in enumerate(values, 1)]})


def _error_rate_chart(iterations: Sequence[IterationResult]) -> Chart:
    without_cheats = []
    false_positives = []
    false_negatives = []
    for number, iteration in enumerate(iterations, 1):
        audit = iteration["stages"]["audit"]
        if "false_positive_rate_without_cheats" in audit:
            without_cheats.append(percent_point(number, audit["false_positive_rate_without_cheats"]))
        false_positives.append(percent_point(number, audit["false_positive_rate"]))
        false_negatives.append(percent_point(number, audit["false_negative_rate"]))
    lines = {
        "wrong patches that pass, without cheats": without_cheats,
        "the same, with cheats": false_positives,
        "right patches that fail": false_negatives,
    }
    return Chart("Verifier errors (%), with 95% intervals", "iteration", lines)


def _solve_rate_chart(iterations: Sequence[IterationResult]) -> Chart:
    lines: dict[str, list[ChartPoint]] = {"candidate": [], "incumbent": []}
    for number, iteration in enumerate(iterations, 1):
        comparison = iteration["stages"]["evaluate"]["comparison"]
        rates = {"candidate": comparison["candidate_solve_rate"], "incumbent": comparison["incumbent_solve_rate"]}
        for label, rate in rates.items():
            if rate is not None:
                lines[label].append(ChartPoint(number, 100 * rate))
    return Chart("Held-out tasks solved (%)", "iteration", lines)
