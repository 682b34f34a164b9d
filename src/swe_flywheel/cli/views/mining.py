"""Prints the results of the commands in `cli/commands/mining.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swe_flywheel.cli.views.output import (
    MAX_LISTED,
    format_value,
    print_fields,
    print_statement_and_patch,
    print_table,
    print_text,
    yes_or_blank,
)
from swe_flywheel.flows.summaries.formatting import format_strength, format_strength_briefly
from swe_flywheel.flows.summaries.stage_tables import mine_rows

if TYPE_CHECKING:
    from swe_flywheel.api import results


def print_mining(result: results.MineResult) -> None:
    """Print what was admitted and rejected, and where the dataset is."""
    print_table([*mine_rows(result), ("dataset", format_value(result["dataset"]))])


def print_source_list(sources: list[results.SourceSummary]) -> None:
    """Print a row for each source."""
    if not sources:
        print_text("No sources yet. Run `flywheel mine SOURCE`, or add [[sources]] to flywheel.toml.")
        return
    rows = (
        (row["id"], row["location"], row["state"], row["license"], row["candidates"], row["tasks"], row["error"])
        for row in sources
    )
    print_table(rows, ("id", "location", "state", "license", "candidates", "tasks", "error"))


def print_source_log(source: results.SourceLogResult) -> None:
    """Print a source's build log, and a line for each rejection, piece of advice, lost test and credential."""
    print_text(source["log"] or "Nothing has been built.")
    for rejection in source["rejections"]:
        candidate = rejection["commit"][:12] if rejection["commit"] else rejection["focus"]
        cost = rejection["cpu_seconds"]
        seconds = f" ({cost['sandboxes'] + cost['host']:.1f} CPU s)" if cost else ""
        parts = (f"{rejection['kind']} {candidate}{seconds}", rejection["reason"], rejection["detail"])
        print_text(": ".join(filter(None, parts)))
    for reason, advice in source["advice"].items():
        print_text(f'what to try for "{reason}": {advice}')
    for lost in source["lost_tests"]:
        print_text(f"lost test {lost['test']}: {lost['cause']}")
    for credential in source["credentials"]:
        print_text(f"credential {credential['path']}: {credential['fate']}")
    print_text(f"{source['location']}: {source['error'] or source['state']}")


def print_task_list(tasks: list[results.TaskSummary]) -> None:
    """Print a row for each task."""
    if not tasks:
        print_text("No tasks yet. Run `flywheel mine SOURCE`.")
        return
    rows = (
        (
            task["id"],
            task["kind"],
            task["split"],
            task["state"],
            task["audit"],
            format_strength_briefly(task["strength"]),
            yes_or_blank(task["forgeable"]),
            task["verifier_version"],
            task["focus"],
        )
        for task in tasks
    )
    print_table(rows, ("id", "kind", "split", "state", "audit", "strength", "forgeable", "verifier", "changes"))


def print_task(task: results.ShownTask) -> None:
    """Print a task's fields, with its long lists counted or cut, and then its statement and gold patch."""
    fields = {
        **task,
        "strength": format_strength(task["strength"]),
        "pass_to_pass": len(task["pass_to_pass"]),
        "scope": "the whole suite" if task["scope"] is None else task["scope"],
        "sealed_checks": len(task["sealed_checks"]),
        "overlays": [overlay["name"] for overlay in task["overlays"]],
        "lost_tests": "\n".join(f"{lost['test']}: {lost['cause']}" for lost in task["lost_tests"][:MAX_LISTED]),
        "solve_rates": {author: f"{rate['solved']} of {rate['n']}" for author, rate in task["solve_rates"].items()},
    }
    print_fields(fields, omit=("statement", "gold_patch"))
    print()
    print_statement_and_patch(task["statement"], task["gold_patch"])


def print_set_list(sets: list[results.SetSummary]) -> None:
    """Print a row for each set."""
    if not sets:
        print_text("No sets yet. Run `flywheel mine SOURCE`.")
        return
    print_table(((row["name"], row["tasks"], yes_or_blank(row["frozen"])) for row in sets), ("set", "tasks", "frozen"))


def print_frozen_set(frozen: results.FrozenSet) -> None:
    """Print a frozen set's name, and warn of its forgeable tasks."""
    print_text(f"Frozen as {frozen['name']}, with {frozen['tasks']} tasks. Give that name to --set.")
    if frozen["forgeable"]:
        count = len(frozen["forgeable"])
        print_text(f"{count} are forgeable, which trainers get only with training.include_forgeable.")
