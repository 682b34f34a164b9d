"""The picture of an evaluation: solve rate against cost, one curve for each checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def plot_curves(reports: Sequence[Mapping[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for report in reports:
        efforts = report["efforts"]
        costs, rates = ([one[name] for one in efforts.values()] for name in ("cost", "solve_rate"))
        values = [100 * one["value"] for one in rates]
        bars = [[100 * abs(one[end] - one["value"]) for one in rates] for end in ("low", "high")]
        label = f"{report['checkpoint']} (hint: {report['hint']})"
        axes.errorbar(costs, values, yerr=bars, marker="o", capsize=3, label=label)
        for effort, cost, value in zip(efforts, costs, values, strict=True):
            axes.annotate(effort, (cost, value), xytext=(5, 5), textcoords="offset points", fontsize=8)
    axes.set(xlabel="mean cost of a rollout (USD)", ylabel="solved (%), with 95% intervals", ylim=(-3, 103))
    axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
    axes.legend()
    figure.savefig(path)
