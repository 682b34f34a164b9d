"""The entry point: assembles the groups of commands, and reports a usage error on one line."""

import atexit
import gc
import io
import os
import signal
import sys

import typer

from swe_flywheel.cli.commands import exchange, grading, loop, mining, operating, training, verifying
from swe_flywheel.cli.registration import collect_common_options, fail
from swe_flywheel.infra.errors import InputError

_ABOUT = "Turn repositories into RL tasks with rewards you can trust, and train on them."
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(add_completion=False, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})
app.callback(help=_ABOUT)(collect_common_options)
app.add_typer(loop.commands)
app.add_typer(mining.commands)
app.add_typer(grading.commands)
app.add_typer(verifying.commands)
app.add_typer(training.commands)
app.add_typer(exchange.commands)
app.add_typer(operating.commands)


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status."""
    # A script's background job inherits an ignored SIGINT, which is also how a cancel in Prefect arrives.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A flow's libraries make a million lasting objects. Looking for garbage among them, also at exit, took seconds.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    os.environ["MPLBACKEND"] = "agg"  # A notebook exports one that matplotlib may not find here, and then refuses.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A statement may hold what the locale cannot show.
    try:
        app(prog_name="flywheel", standalone_mode=False)
    except typer.TyperException as error:
        message = error.format_message().strip()
        if not message:
            sys.exit(InputError.exit_status)  # No command was given, and the help has been printed.
        fail(f"{message} See `flywheel --help`.", InputError.exit_status, "--json" in sys.argv)
