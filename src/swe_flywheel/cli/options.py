"""Arguments and options that several commands take."""

from typing import Annotated

import typer
from typer import Argument, Option

from swe_flywheel.cli.common import common_options

TaskId = Annotated[str, Argument(metavar="ID", help="A task's id, or the start of it.")]
RolloutId = Annotated[str, Argument(metavar="ROLLOUT", help="A rollout's id, or the start of it.")]
SetName = Annotated[str, Option("--set", metavar="NAME", help="The set of tasks. NAME@N is a frozen one.")]
InSet = Annotated[str | None, Option("--set", metavar="NAME@N", help="Use the verifier that this frozen set has.")]
_SOURCE = "A git URL, a repository, a folder or pypi:NAME==VERSION. Default: the sources in the settings."
MODEL_HELP = "A checkpoint's id, base, promoted, a folder, a name on the Hugging Face hub, or URL#MODEL of an endpoint."
Sources = Annotated[list[str] | None, Argument(metavar="[SOURCE]...", help=_SOURCE)]
Model = Annotated[str | None, Option(help=f"{MODEL_HELP} Default: the promoted checkpoint, or model.name.")]
Limit = Annotated[int | None, Option(help="Tasks for each source. Default: mining.limit.")]
AsIs = Annotated[bool, Option("--as-is", help="Do not harden fresh tasks first.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})
app.callback(help="Turn repositories into RL tasks with rewards you can trust, and train on them.")(common_options)


def group(name: str, about: str) -> typer.Typer:
    commands = typer.Typer(no_args_is_help=True)
    commands.callback(help=about)(common_options)
    app.add_typer(commands, name=name)
    return commands
