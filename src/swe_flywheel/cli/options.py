"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

TaskId = Annotated[str, Argument(metavar="ID", help="A task's id, or the start of it.")]
RolloutId = Annotated[str, Argument(metavar="ROLLOUT", help="A rollout's id, or the start of it.")]
SetName = Annotated[str, Option("--set", metavar="NAME", help="The set of tasks. NAME@N is a frozen one.")]
InSet = Annotated[str | None, Option("--set", metavar="NAME@N", help="Use the verifier that this frozen set has.")]
_SOURCES_HELP = "A git URL, a repository, a folder or pypi:NAME==VERSION. Default: the sources in the settings."
MODEL_HELP = "A checkpoint's id, base, promoted, a folder, a name on the Hugging Face hub, or URL#MODEL of an endpoint."
SourceArguments = Annotated[list[str] | None, Argument(metavar="[SOURCE]...", help=_SOURCES_HELP)]
Model = Annotated[str | None, Option(help=f"{MODEL_HELP} Default: the promoted checkpoint, or model.name.")]
Limit = Annotated[int | None, Option(help="Tasks for each source. Default: mining.limit.")]
AsIs = Annotated[bool, Option("--as-is", help="Do not harden fresh tasks first.")]
