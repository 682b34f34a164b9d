"""Prints the results of the commands in `cli/commands/loop.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swe_flywheel.cli.views.output import print_table, print_text
from swe_flywheel.flows.summaries.formatting import yes_or_no

if TYPE_CHECKING:
    from swe_flywheel.api.results import RunResult
    from swe_flywheel.flows.serve import ScheduleInfo


def print_iterations(result: RunResult) -> None:
    """Print a row for each iteration of a run."""
    rows = (
        (
            row["number"],
            row["tasks"],
            row["rollouts"],
            row["started_from"],
            row["checkpoint"],
            yes_or_no(row["promoted"]),
        )
        for row in result["iterations"]
    )
    print_table(rows, ("iteration", "tasks", "rollouts", "started from", "checkpoint", "promoted"))


def print_schedule(schedule: ScheduleInfo) -> None:
    """Print where the deployments are, and when the loop runs."""
    print_text(f"Prefect UI: {schedule['ui']}\nDeployments: {', '.join(schedule['deployments'])}")
    cron = schedule["cron"]
    when = f"on the schedule '{cron}'" if cron else "only when you start it, since there is no --cron"
    print_text(f"The loop runs {when}. Ctrl-C stops serving.")
