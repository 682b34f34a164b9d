"""The commands that take tasks and rollouts to and from other tools: `export`, `import` and `images`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from swe_flywheel.cli.options import AsIs, SetName
from swe_flywheel.cli.registration import command, subcommands
from swe_flywheel.cli.views.exchange import print_export, print_images, print_import

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.api.flywheel import Flywheel

commands = Typer()
image_commands = subcommands(commands, "images", "Build and push the container images that exports name.")

_FORMATS = "swebench, swesmith, harbor, verifiers, atif, datasets or rollouts."
_SOURCE = "A clone to use in place of the GitHub repository of the same name; may be repeated."
ImageFormat = Annotated[str, Option("--format", help="swesmith has images of its own. The others share theirs.")]


@command(commands, "export", print_export)
def export(
    flywheel: "Flywheel",
    format_name: Annotated[str, Option("--format", metavar="F", help=_FORMATS)],
    out: Annotated[Path, Option(metavar="PATH", help="A file for swebench, swesmith and rollouts; else a folder.")],
    set_name: SetName = "default",
    as_is: AsIs = False,
) -> "results.ExportResult":
    """Write a set's active tasks, hardened first, or its rollouts, in another tool's format."""
    return flywheel.export(format_name, out, set=set_name, as_is=as_is)


@command(commands, "import", print_import, failed=lambda result: not (result["tasks"] or result["rollouts"]))
def import_(
    flywheel: "Flywheel",
    path: Annotated[Path, Argument(metavar="PATH", help="A file or a folder. Its format is detected.")],
    source: Annotated[list[str] | None, Option(help=_SOURCE)] = None,
    set_name: SetName = "default",
) -> "results.ImportResult":
    """Admit tasks, and grade trajectories or predictions, that were made elsewhere."""
    return flywheel.import_(path, set=set_name, sources=source or ())


@command(image_commands, "build", print_images, failed=lambda result: bool(result["failed"]))
def build(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    format_name: ImageFormat = "swebench",
    check: Annotated[bool, Option("--check/--no-check", help="Whether to grade gold in each image.")] = True,
) -> "results.ImagesResult":
    """Build an image for each active task, from its locked dependencies."""
    return flywheel.images_build(set=set_name, format=format_name, check=check)


@command(image_commands, "push", print_images)
def push(
    flywheel: "Flywheel", set_name: SetName = "default", format_name: ImageFormat = "swebench"
) -> "results.ImagesResult":
    """Push the set's images to images.repository."""
    return flywheel.images_push(set=set_name, format=format_name)
