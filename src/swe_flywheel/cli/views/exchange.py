"""Prints the results of the commands in `cli/commands/exchange.py`."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from swe_flywheel.cli.views.output import MAX_LISTED, format_value, print_table
from swe_flywheel.flows.summaries.stage_tables import advice_rows
from swe_flywheel.infra.text import join_first_few

if TYPE_CHECKING:
    from swe_flywheel.api import results


def print_export(result: results.ExportResult) -> None:
    """Print what was written, and what was left out."""
    rows: list[tuple[str, object]] = [
        (key, result.get(key)) for key in ("tasks", "rollouts", "taskset") if key in result
    ]
    rows += [("wrote", path) for path in result["files"]]
    if result["forgeable"]:
        rows.append(("marked forgeable", f"{len(result['forgeable'])} tasks"))
    rows += [(f"left out {task}", cause) for task, cause in islice(result["skipped"].items(), MAX_LISTED)]
    rows += [
        ("quality gate failed", f"{rule}: {join_first_few(tasks)}") for rule, tasks in result.get("gate", {}).items()
    ]
    if "next" in result:
        rows.append(("its images come from", result["next"]))
    print_table(rows)


def print_import(result: results.ImportResult) -> None:
    """Print how many tasks and rollouts were imported, and why others were rejected."""
    counts = [("tasks", len(result["tasks"])), ("rollouts", len(result["rollouts"]))]
    rows = [*counts, ("rejected", format_value(result["rejected"])), *advice_rows(result["rejected"])]
    if unmatched := result["unmatched_tests"]:
        rows.append(("rows with ids that match no test", join_first_few(unmatched)))
    print_table(rows)


def print_images(result: results.ImagesResult) -> None:
    """Print the first images, and the cause of each failure."""
    print_table([("images", f"{len(result['images'])}: {format_value(result['images'])}"), *result["failed"].items()])
