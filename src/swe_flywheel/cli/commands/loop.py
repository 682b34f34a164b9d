"""The commands that run the whole loop: `run` and `serve`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from swe_flywheel.cli.options import Limit, Model, SetName, SourceArguments
from swe_flywheel.cli.registration import command, service_command
from swe_flywheel.cli.views.loop import print_iterations, print_schedule

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.api.flywheel import Flywheel
    from swe_flywheel.flows.serve import Schedule

commands = Typer()


@command(commands, "run", print_iterations)
def run(
    flywheel: "Flywheel",
    sources: SourceArguments = None,
    iterations: Annotated[int, Option(help="Turns of the loop.")] = 1,
    model: Model = None,
    limit: Limit = None,
    set_name: SetName = "default",
) -> "results.RunResult":
    """Mine, roll out, audit, harden, train and evaluate. Resumes an unfinished run."""
    return flywheel.run(sources or (), iterations=iterations, model=model, limit=limit, set=set_name)


@service_command(commands, "serve", print_schedule)
def serve(
    flywheel: "Flywheel",
    sources: SourceArguments = None,
    cron: Annotated[str | None, Option(metavar="EXPR", help="When the loop runs, such as '0 2 * * *'.")] = None,
    timezone: Annotated[str, Option(help="That of the schedule.")] = "UTC",
    port: Annotated[int | None, Option(metavar="N", help="The UI's. Default: any free one.")] = None,
    iterations: Annotated[int, Option(help="Turns of the loop in each run.")] = 1,
    model: Model = None,
    limit: Limit = None,
    prefix: Annotated[str, Option(help="Starts each deployment's name, so that homes can share a server.")] = "",
    set_name: SetName = "default",
) -> "Schedule":
    """Deploy the loop and each stage to Prefect, and run them on a schedule or from its UI, until interrupted."""
    return flywheel.serve(
        sources or (),
        cron=cron,
        timezone=timezone,
        port=port,
        set=set_name,
        iterations=iterations,
        model=model,
        limit=limit,
        prefix=prefix,
    )
