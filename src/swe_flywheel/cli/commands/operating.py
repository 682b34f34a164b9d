"""The commands about the home and the machine: `status`, `report`, `gc`, `doctor` and `stop`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from swe_flywheel.cli.options import SetName
from swe_flywheel.cli.registration import command
from swe_flywheel.cli.views.operating import print_checks, print_freed, print_status
from swe_flywheel.cli.views.output import print_fields

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.api.flywheel import Flywheel

commands = Typer()


@command(commands, "status", print_status)
def status(flywheel: "Flywheel") -> "results.HomeStatus":
    """Show what this home holds."""
    return flywheel.status()


@command(commands, "report", print_fields)
def report(
    flywheel: "Flywheel",
    out: Annotated[Path, Option(metavar="FILE", help="Where to write it.")] = Path("report.html"),
    set_name: SetName = "default",
) -> "results.ReportResult":
    """Write one HTML page of iterations, findings and tasks, which works offline."""
    return flywheel.report(out, set=set_name)


@command(commands, "gc", print_freed)
def gc(
    flywheel: "Flywheel", dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False
) -> "results.GcResult":
    """Free the blobs, builds and half-written folders that nothing refers to."""
    return flywheel.gc(dry_run=dry_run)


@command(commands, "doctor", print_checks, failed=lambda result: not result["ok"])
def doctor(
    flywheel: "Flywheel",
    cluster: Annotated[bool, Option("--cluster", help="Try each worker of cluster.address instead.")] = False,
) -> "results.DoctorReport":
    """Say what works on this machine, and how to mend what does not."""
    return flywheel.doctor(cluster=cluster)


@command(commands, "stop", print_fields)
def stop(flywheel: "Flywheel") -> "results.StopResult":
    """End this home's background server."""
    return flywheel.stop()
