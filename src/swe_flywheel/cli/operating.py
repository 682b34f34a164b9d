"""The commands for leaving it running."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from swe_flywheel.cli.common import command
from swe_flywheel.cli.options import Limit, Model, SetName, Sources, app, group

if TYPE_CHECKING:
    from swe_flywheel.api import Flywheel

checkpoints = group("checkpoints", "List and export checkpoints, and promote or roll back by hand.")
Note = Annotated[str, Option(metavar="TEXT", help="Why. It is kept with the decision.")]


@command(app, "serve", "serving", serves=True)
def serve(
    flywheel: "Flywheel",
    sources: Sources = None,
    cron: Annotated[str | None, Option(metavar="EXPR", help="When the loop runs, such as '0 2 * * *'.")] = None,
    timezone: Annotated[str, Option(help="That of the schedule.")] = "UTC",
    port: Annotated[int | None, Option(metavar="N", help="The UI's. Default: any free one.")] = None,
    iterations: Annotated[int, Option(help="Turns of the loop in each run.")] = 1,
    model: Model = None,
    limit: Limit = None,
    prefix: Annotated[str, Option(help="Starts each deployment's name, so that homes can share a server.")] = "",
    set_name: SetName = "default",
) -> Any:
    """Deploy the loop and each stage to Prefect, and run them on a schedule or from its UI, until interrupted."""
    loop: dict[str, Any] = {"set": set_name, "iterations": iterations, "model": model, "limit": limit}
    return flywheel.serve(sources or (), cron=cron, timezone=timezone, port=port, prefix=prefix, **loop)


@command(app, "report", "fields")
def report(
    flywheel: "Flywheel",
    out: Annotated[Path, Option(metavar="FILE", help="Where to write it.")] = Path("report.html"),
    set_name: SetName = "default",
) -> Any:
    """Write one HTML page of iterations, findings and tasks, which works offline."""
    return flywheel.report(out, set=set_name)


@command(app, "gc", "collected")
def gc(
    flywheel: "Flywheel", dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False
) -> Any:
    """Free the blobs, builds and half-written folders that nothing refers to."""
    return flywheel.gc(dry_run=dry_run)


@command(checkpoints, "list", "checkpoint_list")
def list_checkpoints(flywheel: "Flywheel") -> Any:
    """List the checkpoints, oldest first."""
    return flywheel.checkpoints_list()


@command(checkpoints, "export", "fields")
def export(
    flywheel: "Flywheel",
    checkpoint: Annotated[str, Argument(metavar="ID", help="Or `base` or `promoted`.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    precision: Annotated[str | None, Option(help="fp8 or nvfp4. Default: serving.precision.")] = None,
) -> Any:
    """Write a checkpoint in low precision, with its adapter and its draft, for vLLM to serve."""
    return flywheel.checkpoints_export(checkpoint, out, precision=precision)


@command(checkpoints, "promote", "fields")
def promote(
    flywheel: "Flywheel", checkpoint: Annotated[str, Argument(metavar="ID", help="Or `base`.")], note: Note = ""
) -> Any:
    """Make a checkpoint the one that the next iteration starts from, with no comparison."""
    return flywheel.checkpoints_promote(checkpoint, note=note)


@command(checkpoints, "rollback", "fields")
def rollback(flywheel: "Flywheel", note: Note = "") -> Any:
    """Take back the latest promotion that still stands."""
    return flywheel.checkpoints_rollback(note=note)


@command(checkpoints, "decisions", "decisions")
def decisions(flywheel: "Flywheel") -> Any:
    """List the promotion decisions and their reasons, oldest first."""
    return flywheel.checkpoints_decisions()
