"""Prints the results of the commands in `cli/commands/operating.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swe_flywheel.cli.views.output import print_fields, print_table, print_text

if TYPE_CHECKING:
    from swe_flywheel.api import results


def print_status(status: results.HomeStatus) -> None:
    """Print the home's counts, and the mining funnel of each kind of task."""
    print_fields(status, omit=("funnel", "rejected"))
    rows = []
    for kind, funnel in status["funnel"].items():
        reasons = "\n".join(f"{count} {reason}" for reason, count in funnel["rejected"].items())
        rows.append((kind, funnel["candidates"], funnel["admitted"], reasons))
    if rows:
        print_table(rows, ("kind", "candidates", "admitted", "rejected"))


def print_freed(result: results.GcResult) -> None:
    """Print how much `gc` freed, or would free."""
    verb = "Would free" if result["dry_run"] else "Freed"
    print_text(f"{verb} {result['bytes'] / 1e6:.1f} MB: {result['blobs']} blobs and {len(result['folders'])} folders.")


def print_checks(report: results.DoctorReport) -> None:
    """Print each of `doctor`'s checks, and whether mining and grading can run."""
    rows = (
        (check["name"], "ok" if check["ok"] else "no", check["detail"], check["mend"]) for check in report["checks"]
    )
    print_table(rows, ("check", "works", "detail", "to mend"))
    if report["ok"]:
        print_text("Mining and grading can run here.")
    else:
        print_text("Mining and grading need git and a working sandbox.")
