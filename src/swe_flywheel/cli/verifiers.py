"""The commands for looking into verifiers and rollouts, and for changing them by hand."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from swe_flywheel.cli.common import command
from swe_flywheel.cli.options import AsIs, InSet, RolloutId, SetName, TaskId, app, group
from swe_flywheel.cli.reviewing import walk

if TYPE_CHECKING:
    from swe_flywheel.api import Flywheel

verifiers = group("verifiers", "Look at a task's verifier, add a test to it, or go back to an earlier version.")
rollouts = group("rollouts", "Look at rollouts, and run their evidence again.")
sets = group("sets", "List sets, and freeze one.")
Version = Annotated[int | None, Argument(metavar="[VERSION]", help="Default: the newest.")]


@command(app, "review", "reviewed", dialogue=walk)
def review(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    limit: Annotated[int, Option(help="How many to show.")] = 50,
) -> Any:
    """Decide the rollouts that the audit could not, the most useful first. With --json, list them."""
    return flywheel.review(set=set_name, limit=limit)


@command(verifiers, "show", "verifier")
def show_verifier(flywheel: "Flywheel", task: TaskId, version: Version = None) -> Any:
    """Show a version's statement and checks, and what each version changed."""
    return flywheel.verifiers_show(task, version)


@command(verifiers, "diff", "verifier_diff")
def diff(
    flywheel: "Flywheel",
    task: TaskId,
    old: Annotated[int | None, Argument(metavar="[FROM]", help="Default: the version before TO.")] = None,
    new: Annotated[int | None, Argument(metavar="[TO]", help="Default: the newest.")] = None,
) -> Any:
    """Show what differs between two versions."""
    return flywheel.verifiers_diff(task, old, new)


@command(verifiers, "add-test", "edited")
def add_test(
    flywheel: "Flywheel", task: TaskId, file: Annotated[Path, Argument(metavar="FILE", help="A file of tests.")]
) -> Any:
    """Require a file of your own tests, if gold and every correct rollout pass it, and regrade."""
    return flywheel.verifiers_add_test(task, file)


@command(verifiers, "rollback", "edited")
def rollback(
    flywheel: "Flywheel",
    task: TaskId,
    version: Annotated[int | None, Argument(metavar="[VERSION]", help="Default: the one before the newest.")] = None,
) -> Any:
    """Make an earlier version the newest again, end any quarantine, and regrade."""
    return flywheel.verifiers_rollback(task, version)


@command(rollouts, "list", "rollout_list")
def list_rollouts(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    task: Annotated[str | None, Option(metavar="ID", help="Only this task's.")] = None,
    probes: Annotated[bool, Option("--probes", help="Also list the audit's own probes.")] = False,
) -> Any:
    """List rollouts with their verdicts and labels."""
    return flywheel.rollouts_list(set=set_name, task=task, probes=probes)


@command(rollouts, "show", "rollout")
def show_rollout(flywheel: "Flywheel", rollout: RolloutId) -> Any:
    """Show a rollout's statement, patch, verdict and evidence."""
    return flywheel.rollouts_show(rollout)


@command(rollouts, "replay", "replayed", failed=lambda result: result["verdict"] == "error")
def replay(flywheel: "Flywheel", rollout: RolloutId, set_name: InSet = None) -> Any:
    """Grade a rollout again, and run its witness on the starting tree, gold and the patch."""
    return flywheel.rollouts_replay(rollout, set=set_name)


@command(sets, "list", "set_list")
def list_sets(flywheel: "Flywheel") -> Any:
    """List the sets, frozen ones too."""
    return flywheel.sets_list()


@command(sets, "freeze", "frozen")
def freeze(
    flywheel: "Flywheel",
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The set. The same as --set.")] = None,
    set_name: SetName = "default",
    as_is: AsIs = False,
) -> Any:
    """Harden fresh tasks, and pin a set's active tasks and their verifiers under the name NAME@N."""
    return flywheel.sets_freeze(name or set_name, as_is=as_is)
