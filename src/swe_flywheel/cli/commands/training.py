"""The commands that use a model: `rollout`, `train`, `eval` and `checkpoints`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from swe_flywheel.cli.options import MODEL_HELP, AsIs, Model, SetName
from swe_flywheel.cli.registration import command, subcommands
from swe_flywheel.cli.views.output import print_fields
from swe_flywheel.cli.views.training import (
    print_checkpoint_list,
    print_decisions,
    print_evaluation,
    print_sampling,
    print_training,
)

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.api.flywheel import Flywheel

commands = Typer()
checkpoint_commands = subcommands(
    commands, "checkpoints", "List and export checkpoints, and promote or roll back by hand."
)

Note = Annotated[str, Option(metavar="TEXT", help="Why. It is kept with the decision.")]


@command(commands, "rollout", print_sampling)
def rollout(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    model: Model = None,
    effort: Annotated[str, Option(help="medium, high or max.")] = "medium",
    samples: Annotated[int | None, Option(help="Attempts at each task. Default: rollout.samples.")] = None,
) -> "results.RolloutReport":
    """Let a model attempt every task of a set, and grade its patches."""
    return flywheel.rollout(set=set_name, model=model, effort=effort, samples=samples)


@command(commands, "train", print_training)
def train(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    model: Model = None,
    steps: Annotated[int | None, Option(help="Optimiser steps. Default: training.steps.")] = None,
    as_is: AsIs = False,
) -> "results.TrainResult":
    """Harden fresh tasks, run one training job on the set's training split, and write a checkpoint."""
    return flywheel.train(set=set_name, model=model, steps=steps, as_is=as_is)


@command(commands, "eval", print_evaluation)
def evaluate(
    flywheel: "Flywheel",
    model: Annotated[str, Argument(help=MODEL_HELP)],
    against: Annotated[str | None, Option(metavar="MODEL", help="Compare with this one, task by task.")] = None,
    suite: Annotated[str, Option(help="heldout, behaviour, censorship or framing.")] = "heldout",
    split: Annotated[str, Option(help="promotion or test.")] = "promotion",
    set_name: SetName = "default",
) -> "results.EvaluationResult | results.SuiteResult":
    """Measure solve rate and cost on held-out tasks, or run another suite. Promotes nothing.

    For behaviour, a model may also be the name on imported trajectories, or a file or folder of them.
    """
    return flywheel.eval(model, against=against, suite=suite, split=split, set=set_name)


@command(checkpoint_commands, "list", print_checkpoint_list)
def list_checkpoints(flywheel: "Flywheel") -> "list[results.ListedCheckpoint]":
    """List the checkpoints, oldest first."""
    return flywheel.checkpoints_list()


@command(checkpoint_commands, "export", print_fields)
def export(
    flywheel: "Flywheel",
    checkpoint: Annotated[str, Argument(metavar="ID", help="Or `base` or `promoted`.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    precision: Annotated[str | None, Option(help="fp8 or nvfp4. Default: serving.precision.")] = None,
) -> "results.ExportedCheckpoint":
    """Write a checkpoint in low precision, with its adapter and its draft, for vLLM to serve."""
    return flywheel.checkpoints_export(checkpoint, out, precision=precision)


@command(checkpoint_commands, "promote", print_fields)
def promote(
    flywheel: "Flywheel", checkpoint: Annotated[str, Argument(metavar="ID", help="Or `base`.")], note: Note = ""
) -> "results.PromotionChange":
    """Make a checkpoint the one that the next iteration starts from, with no comparison."""
    return flywheel.checkpoints_promote(checkpoint, note=note)


@command(checkpoint_commands, "rollback", print_fields)
def rollback(flywheel: "Flywheel", note: Note = "") -> "results.PromotionChange":
    """Take back the latest promotion that still stands."""
    return flywheel.checkpoints_rollback(note=note)


@command(checkpoint_commands, "decisions", print_decisions)
def decisions(flywheel: "Flywheel") -> "list[results.RecordedDecision]":
    """List the promotion decisions and their reasons, oldest first."""
    return flywheel.checkpoints_decisions()
