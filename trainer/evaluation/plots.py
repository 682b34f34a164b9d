"""The chart of an evaluation: solve rate against cost, with one curve for each checkpoint."""

from pathlib import Path

from swe_flywheel.infra.charts import Chart, ChartPoint, draw_svg
from swe_flywheel.trainer.evaluation.heldout import EvaluationResult, HeldOutReport
from swe_flywheel.verifiers.intervals import Rate


def percent_point(x: float, rate: Rate, note: str = "") -> ChartPoint:
    """Return a rate and its interval as a point in percent. With nothing to count, charts leave the point out."""
    if rate["value"] is None:
        return ChartPoint(x, float("nan"))
    return ChartPoint(x, 100 * rate["value"], (100 * rate["low"], 100 * rate["high"]), note)


def cost_chart(evaluation: EvaluationResult) -> Chart:
    """Return the chart, with a point for each effort, and a second curve if there was a checkpoint to compare with."""
    reports: list[HeldOutReport] = [evaluation]
    if "against" in evaluation:
        reports.append(evaluation["against"])
    lines = {
        f"{report['checkpoint']} (hint: {report['hint']})": [
            percent_point(measured["cost"], measured["solve_rate"], effort)
            for effort, measured in report["efforts"].items()
        ]
        for report in reports
    }
    return Chart("Held-out tasks solved (%), by cost", "mean cost of a rollout (USD)", lines, x_is_count=False)


def write_cost_chart(evaluation: EvaluationResult, path: Path) -> None:
    """Write the chart to an SVG file."""
    path.write_text(draw_svg(cost_chart(evaluation), width=640, height=420), encoding="utf-8")
