"""The commands that grade patches: `grade` and `grader`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from swe_flywheel.cli.options import AsIs, InSet
from swe_flywheel.cli.registration import command, service_command
from swe_flywheel.cli.views.grading import grades_in, print_service, print_verdicts
from swe_flywheel.infra.errors import InputError

if TYPE_CHECKING:
    from swe_flywheel.api.flywheel import Flywheel
    from swe_flywheel.api.service.server import RewardService
    from swe_flywheel.cli.views.grading import Graded

commands = Typer()

_ALL_REASONS = "Whether to go on after a prediction's first failure. The verdict is the same, and stopping is quicker."
_MEASURE = "Give the error rates on the predictions that are labelled correct or wrong, and store nothing."
_EXAMINE = "Search each patch that passes for a witness, as training does. One that is proved wrong earns no reward."


def _any_error(graded: "Graded") -> bool:
    return any(result["verdict"] == "error" for result in grades_in(graded))


@command(commands, "grade", print_verdicts, failed=_any_error)
def grade(
    flywheel: "Flywheel",
    task: Annotated[str | None, Argument(metavar="[ID]", help="A task's id, or the start of it.")] = None,
    patch: Annotated[Path | None, Option(metavar="FILE", help="A unified diff. It may be empty.")] = None,
    gold: Annotated[bool, Option("--gold", help="Grade the task's own fix.")] = False,
    predictions: Annotated[Path | None, Option(metavar="FILE", help="SWE-bench predictions, kept as rollouts.")] = None,
    measure: Annotated[bool, Option("--measure", help=_MEASURE)] = False,
    examine: Annotated[bool, Option("--examine", help=_EXAMINE)] = False,
    no_cache: Annotated[bool, Option("--no-cache", help="Run every check, even if its result is stored.")] = False,
    all_reasons: Annotated[bool, Option("--all-reasons/--first-reason", help=_ALL_REASONS)] = True,
    checkpoint: Annotated[str | None, Option(metavar="NAME", help="Keep the patch as a rollout of this name.")] = None,
    set_name: InSet = None,
) -> "Graded":
    """Grade one patch, or a file of predictions."""
    if predictions and not (task or patch or gold or checkpoint):
        grade_file = flywheel.measure_predictions if measure else flywheel.grade_predictions
        return grade_file(predictions, cache=not no_cache, set=set_name, all_reasons=all_reasons, examine=examine)
    if measure and not predictions:
        raise InputError("--measure needs --predictions FILE, with labelled rows")
    if predictions or task is None:
        raise InputError("give a task's id with --patch FILE or --gold, or give --predictions FILE alone")
    return flywheel.grade(
        task, patch, gold=gold, cache=not no_cache, set=set_name, checkpoint=checkpoint, examine=examine
    )


@service_command(commands, "grader", print_service)
def grader(
    flywheel: "Flywheel",
    port: Annotated[int, Option(metavar="N", help="0 takes any free one.")] = 8765,
    host: Annotated[str, Option(help="Any but loopback needs a token in FLYWHEEL_GRADER_TOKEN.")] = "127.0.0.1",
    queue: Annotated[int, Option(metavar="N", help="Patches and commands that may wait. More get 429.")] = 1024,
    max_body_mb: Annotated[int, Option(metavar="N", help="The largest request. A larger one gets 413.")] = 32,
    workspaces: Annotated[int, Option(metavar="N", help="Workspaces that may be open. More get 429.")] = 64,
    idle_seconds: Annotated[float, Option(metavar="N", help="A workspace unused for this long is closed.")] = 1800,
    as_is: AsIs = False,
) -> "RewardService":
    """Serve rewards and workspaces to other trainers over HTTP, until interrupted."""
    return flywheel.grader(
        host=host,
        port=port,
        queue=queue,
        max_body_mb=max_body_mb,
        workspaces=workspaces,
        idle_seconds=idle_seconds,
        as_is=as_is,
    )
