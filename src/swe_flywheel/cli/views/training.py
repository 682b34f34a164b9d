"""Prints the results of the commands in `cli/commands/training.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swe_flywheel.cli.views.output import print_table, print_text, yes_or_blank
from swe_flywheel.flows.summaries.stage_tables import decision_row, evaluation_rows, rollout_rows, train_rows

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from swe_flywheel.api import results


def print_sampling(result: results.RolloutReport) -> None:
    """Print which checkpoint was sampled, and its solve rate."""
    print_table([("checkpoint", result["checkpoint"]), *rollout_rows(result)])


def print_training(result: results.TrainResult) -> None:
    """Print a training job's summary and its folder."""
    print_table([*train_rows(result), ("folder", result["folder"])])


def print_evaluation(result: results.EvaluationResult | results.SuiteResult) -> None:
    """Print a suite's table, or the solve rates of a held-out evaluation."""
    if _is_suite_result(result):
        from swe_flywheel.flows.summaries.suite_tables import suite_table  # It imports the suites.

        print_table(*suite_table(result))
    else:
        print_table(evaluation_rows(result))


def _is_suite_result(result: results.EvaluationResult | results.SuiteResult) -> TypeIs[results.SuiteResult]:
    return "suite" in result


def print_checkpoint_list(checkpoints: list[results.ListedCheckpoint]) -> None:
    """Print a row for each checkpoint."""
    if not checkpoints:
        print_text("No checkpoints yet. Run `flywheel train`, or `flywheel run`.")
        return
    rows = ((row["id"], row["kind"], row["model"], row["parent"], yes_or_blank(row["promoted"])) for row in checkpoints)
    print_table(rows, ("id", "kind", "model", "parent", "promoted"))


def print_decisions(decisions: list[results.RecordedDecision]) -> None:
    """Print a row for each promotion decision."""
    if not decisions:
        print_text("No decisions yet. `flywheel run` makes one in each iteration.")
        return
    print_table(map(decision_row, decisions), ("decision", "reasons"))
