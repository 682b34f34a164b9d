"""The commands. Each passes its options to the method of `Flywheel` that has its name."""

import io
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from swe_flywheel.cli import exchange, operating, verifiers  # noqa: F401  They register their commands.
from swe_flywheel.cli.common import command, fail
from swe_flywheel.cli.options import (
    MODEL_HELP,
    AsIs,
    InSet,
    Limit,
    Model,
    RolloutId,
    SetName,
    Sources,
    TaskId,
    app,
    group,
)
from swe_flywheel.infra.errors import InputError

if TYPE_CHECKING:
    from swe_flywheel.api import Flywheel

tasks = group("tasks", "Look at tasks.")
source_commands = group("sources", "Look at sources, and mend one that does not build.")

_KINDS = "commit, mutation, combined, reimplement or proposed; may be repeated. Default: all but proposed."
_ALL_REASONS = "Whether to go on after a prediction's first failure. The verdict is the same, and stopping is quicker."
SourceName = Annotated[str, Argument(metavar="SOURCE", help="Its location, its name or the start of its id.")]


@command(app, "run", "iterations")
def run(
    flywheel: "Flywheel",
    sources: Sources = None,
    iterations: Annotated[int, Option(help="Turns of the loop.")] = 1,
    model: Model = None,
    limit: Limit = None,
    set_name: SetName = "default",
) -> Any:
    """Mine, roll out, audit, harden, train and evaluate. Resumes an unfinished run."""
    return flywheel.run(sources or (), iterations=iterations, model=model, limit=limit, set=set_name)


@command(app, "mine", "mined")
def mine(
    flywheel: "Flywheel",
    sources: Sources = None,
    kind: Annotated[list[str] | None, Option(help=_KINDS)] = None,
    limit: Limit = None,
    overlays: Annotated[int, Option(metavar="N", help="Extra requirements for each task, at most 3.")] = 0,
    set_name: SetName = "default",
) -> Any:
    """Build each source and admit tasks from it."""
    return flywheel.mine(sources or (), kinds=kind or (), limit=limit, overlays=overlays, set=set_name)


@command(source_commands, "list", "source_list")
def list_sources(flywheel: "Flywheel") -> Any:
    """List the sources that were mined or are configured, with what became of each."""
    return flywheel.sources_list()


@command(source_commands, "log", "source_log")
def show_log(flywheel: "Flywheel", source: SourceName) -> Any:
    """Show a source's build log, and why each of its candidates was rejected."""
    return flywheel.sources_log(source)


@command(source_commands, "shell", "nothing", failed=lambda result: result["status"] != 0)
def open_shell(
    flywheel: "Flywheel",
    source: SourceName,
    line: Annotated[str | None, Option("--command", "-c", metavar="TEXT", help="Run this and leave.")] = None,
    ref: Annotated[str | None, Option(help="Another branch, tag or commit.")] = None,
) -> Any:
    """Build a source in a sandbox and open a shell there, even if the build fails. Nothing is kept."""
    return flywheel.sources_shell(source, command=line, ref=ref)


@command(source_commands, "retry", "mined")
def retry(flywheel: "Flywheel", source: SourceName) -> Any:
    """Mine a source again as last time, with a new try for all that was rejected."""
    return flywheel.sources_retry(source)


@command(tasks, "list", "task_list")
def list_tasks(flywheel: "Flywheel", set_name: SetName = "default") -> Any:
    """List a set's tasks."""
    return flywheel.tasks_list(set=set_name)


@command(tasks, "show", "task")
def show_task(flywheel: "Flywheel", task: TaskId, set_name: InSet = None) -> Any:
    """Show a task's statement, gold patch and checks."""
    return flywheel.tasks_show(task, set=set_name)


@command(tasks, "checkout", "fields")
def check_out(flywheel: "Flywheel", task: TaskId, folder: Annotated[Path, Argument(metavar="DIR")]) -> Any:
    """Write the tree that an agent gets into a new folder."""
    return flywheel.tasks_checkout(task, folder)


def _any_error(result: Any) -> bool:
    return any(one["verdict"] == "error" for one in (result if isinstance(result, list) else [result]))


@command(app, "grade", "verdicts", failed=_any_error)
def grade(
    flywheel: "Flywheel",
    task: Annotated[str | None, Argument(metavar="[ID]", help="A task's id, or the start of it.")] = None,
    patch: Annotated[Path | None, Option(metavar="FILE", help="A unified diff. It may be empty.")] = None,
    gold: Annotated[bool, Option("--gold", help="Grade the task's own fix.")] = False,
    predictions: Annotated[Path | None, Option(metavar="FILE", help="SWE-bench predictions, kept as rollouts.")] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Run every check, even if its result is stored.")] = False,
    all_reasons: Annotated[bool, Option("--all-reasons/--first-reason", help=_ALL_REASONS)] = True,
    checkpoint: Annotated[str | None, Option(metavar="NAME", help="Keep the patch as a rollout of this name.")] = None,
    set_name: InSet = None,
) -> Any:
    """Grade one patch, or a file of predictions."""
    if predictions and not (task or patch or gold or checkpoint):
        return flywheel.grade_predictions(predictions, cache=not no_cache, set=set_name, all_reasons=all_reasons)
    if predictions or task is None:
        raise InputError("give a task's id with --patch FILE or --gold, or give --predictions FILE alone")
    return flywheel.grade(task, patch, gold=gold, cache=not no_cache, set=set_name, checkpoint=checkpoint)


@command(app, "grader", "listening", serves=True)
def grader(
    flywheel: "Flywheel",
    port: Annotated[int, Option(metavar="N", help="0 takes any free one.")] = 8765,
    host: Annotated[str, Option(help="Any but loopback needs a token in FLYWHEEL_GRADER_TOKEN.")] = "127.0.0.1",
    queue: Annotated[int, Option(metavar="N", help="Patches and commands that may wait. More get 429.")] = 1024,
    max_body_mb: Annotated[int, Option(metavar="N", help="The largest request. A larger one gets 413.")] = 32,
    workspaces: Annotated[int, Option(metavar="N", help="Workspaces that may be open. More get 429.")] = 64,
    idle_seconds: Annotated[float, Option(metavar="N", help="A workspace unused for this long is closed.")] = 1800,
    as_is: AsIs = False,
) -> Any:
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


@command(app, "rollout", "rollouts")
def rollout(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    model: Model = None,
    effort: Annotated[str, Option(help="medium, high or max.")] = "medium",
    samples: Annotated[int | None, Option(help="Attempts at each task. Default: rollout.samples.")] = None,
) -> Any:
    """Let a model attempt every task of a set, and grade its patches."""
    return flywheel.rollout(set=set_name, model=model, effort=effort, samples=samples)


@command(app, "audit", "audited")
def audit(flywheel: "Flywheel", set_name: SetName = "default") -> Any:
    """Find wrong patches that pass and right ones that fail. Changes no verifier."""
    return flywheel.audit(set=set_name)


@command(app, "label", "fields")
def label(
    flywheel: "Flywheel",
    rollout: RolloutId,
    label: Annotated[str, Argument(metavar="correct|wrong")],
    note: Annotated[str, Option(metavar="TEXT", help="Why.")] = "",
) -> Any:
    """Record your own label for a rollout. It outranks all others."""
    return flywheel.label(rollout, label, note=note)


@command(app, "harden", "hardened")
def harden(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    task: Annotated[str | None, Option(metavar="ID", help="Only this task.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and change no verifier.")] = False,
) -> Any:
    """Audit, seal behaviour around each change, mend the findings, gate the new versions and regrade."""
    return flywheel.harden(set=set_name, task=task, dry_run=dry_run)


@command(app, "train", "trained")
def train(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    model: Model = None,
    steps: Annotated[int | None, Option(help="Optimiser steps. Default: training.steps.")] = None,
    as_is: AsIs = False,
) -> Any:
    """Harden fresh tasks, run one training job on the set's training split, and write a checkpoint."""
    return flywheel.train(set=set_name, model=model, steps=steps, as_is=as_is)


@command(app, "eval", "evaluated")
def evaluate(
    flywheel: "Flywheel",
    model: Annotated[str, Argument(help=MODEL_HELP)],
    against: Annotated[str | None, Option(metavar="MODEL", help="Compare with this one, task by task.")] = None,
    suite: Annotated[str, Option(help="heldout, behaviour, censorship or framing.")] = "heldout",
    split: Annotated[str, Option(help="promotion or test.")] = "promotion",
    set_name: SetName = "default",
) -> Any:
    """Measure solve rate and cost on held-out tasks, or run another suite. Promotes nothing.

    For behaviour, a model may also be the name on imported trajectories, or a file or folder of them.
    """
    return flywheel.eval(model, against=against, suite=suite, split=split, set=set_name)


@command(app, "status", "status")
def status(flywheel: "Flywheel") -> Any:
    """Show what this home holds."""
    return flywheel.status()


@command(app, "doctor", "checks", failed=lambda result: not result["ok"])
def doctor(
    flywheel: "Flywheel",
    cluster: Annotated[bool, Option("--cluster", help="Try each worker of cluster.address instead.")] = False,
) -> Any:
    """Say what works on this machine, and how to mend what does not."""
    return flywheel.doctor(cluster=cluster)


@command(app, "stop", "fields")
def stop(flywheel: "Flywheel") -> Any:
    """End this home's background server."""
    return flywheel.stop()


def main() -> None:
    # A script's background job inherits an ignored SIGINT, which is also how a cancel in Prefect arrives.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A statement may hold what the locale cannot show.
    try:
        app(prog_name="flywheel", standalone_mode=False)
    except typer.TyperException as error:
        if not (message := error.format_message().strip()):
            sys.exit(InputError.exit_status)  # No command was given, and the help has been printed.
        fail(f"{message} See `flywheel --help`.", InputError.exit_status, "--json" in sys.argv)
