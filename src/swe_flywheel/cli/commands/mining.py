"""The commands that make tasks and show them: `mine`, `sources`, `tasks` and `sets`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from swe_flywheel.cli.options import AsIs, InSet, Limit, SetName, SourceArguments, TaskId
from swe_flywheel.cli.registration import command, subcommands
from swe_flywheel.cli.views.mining import (
    print_frozen_set,
    print_mining,
    print_set_list,
    print_source_list,
    print_source_log,
    print_task,
    print_task_list,
)
from swe_flywheel.cli.views.output import print_fields, print_nothing

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.api.flywheel import Flywheel

commands = Typer()
source_commands = subcommands(commands, "sources", "Look at sources, and mend one that does not build.")
task_commands = subcommands(commands, "tasks", "Look at tasks.")
set_commands = subcommands(commands, "sets", "List sets, and freeze one.")

_KINDS = "commit, mutation, combined, reimplement or proposed; may be repeated. Default: all but proposed."
SourceName = Annotated[str, Argument(metavar="SOURCE", help="Its location, its name or the start of its id.")]


@command(commands, "mine", print_mining)
def mine(
    flywheel: "Flywheel",
    sources: SourceArguments = None,
    kind: Annotated[list[str] | None, Option(help=_KINDS)] = None,
    limit: Limit = None,
    overlays: Annotated[int, Option(metavar="N", help="Extra requirements for each task, at most 3.")] = 0,
    set_name: SetName = "default",
) -> "results.MineResult":
    """Build each source and admit tasks from it."""
    return flywheel.mine(sources or (), kinds=kind or (), limit=limit, overlays=overlays, set=set_name)


@command(source_commands, "list", print_source_list)
def list_sources(flywheel: "Flywheel") -> "list[results.SourceSummary]":
    """List the sources that were mined or are configured, with what became of each."""
    return flywheel.sources_list()


@command(source_commands, "log", print_source_log)
def show_log(flywheel: "Flywheel", source: SourceName) -> "results.SourceLogResult":
    """Show a source's build log, and why each of its candidates was rejected."""
    return flywheel.sources_log(source)


def _shell_failed(result: "results.ShellResult") -> bool:
    return result["status"] != 0


@command(source_commands, "shell", print_nothing, failed=_shell_failed)
def open_shell(
    flywheel: "Flywheel",
    source: SourceName,
    line: Annotated[str | None, Option("--command", "-c", metavar="TEXT", help="Run this and leave.")] = None,
    ref: Annotated[str | None, Option(help="Another branch, tag or commit.")] = None,
) -> "results.ShellResult":
    """Build a source in a sandbox and open a shell there, even if the build fails. Nothing is kept."""
    return flywheel.sources_shell(source, command=line, ref=ref)


@command(source_commands, "retry", print_mining)
def retry(flywheel: "Flywheel", source: SourceName) -> "results.MineResult":
    """Mine a source again as last time, with a new try for all that was rejected."""
    return flywheel.sources_retry(source)


@command(task_commands, "list", print_task_list)
def list_tasks(flywheel: "Flywheel", set_name: SetName = "default") -> "list[results.TaskSummary]":
    """List a set's tasks."""
    return flywheel.tasks_list(set=set_name)


@command(task_commands, "show", print_task)
def show_task(flywheel: "Flywheel", task: TaskId, set_name: InSet = None) -> "results.ShownTask":
    """Show a task's statement, gold patch and checks."""
    return flywheel.tasks_show(task, set=set_name)


@command(task_commands, "checkout", print_fields)
def check_out(
    flywheel: "Flywheel", task: TaskId, folder: Annotated[Path, Argument(metavar="DIR")]
) -> "results.CheckoutResult":
    """Write the tree that an agent gets into a new folder."""
    return flywheel.tasks_checkout(task, folder)


@command(set_commands, "list", print_set_list)
def list_sets(flywheel: "Flywheel") -> "list[results.SetSummary]":
    """List the sets, frozen ones too."""
    return flywheel.sets_list()


@command(set_commands, "freeze", print_frozen_set)
def freeze(
    flywheel: "Flywheel",
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The set. The same as --set.")] = None,
    set_name: SetName = "default",
    as_is: AsIs = False,
) -> "results.FrozenSet":
    """Harden fresh tasks, and pin a set's active tasks and their verifiers under the name NAME@N."""
    return flywheel.sets_freeze(name or set_name, as_is=as_is)
