"""What every command shares: the common options, JSON output, and errors as one line."""

import functools
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO

import typer

from swe_flywheel.infra.errors import FULL_DISK, FlywheelError, InputError, cause_of, has_no_room, is_full_disk
from swe_flywheel.infra.text import one_line, without_credentials

if TYPE_CHECKING:
    from swe_flywheel.api import Flywheel
    from swe_flywheel.api.service.server import RewardService
    from swe_flywheel.flows.serve import Schedule

_PANEL = "Common options"
_INTERRUPTED = 130


def common_options(
    context: typer.Context,
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where state lives. Default: FLYWHEEL_HOME, or .flywheel.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Settings. Default: flywheel.toml.", rich_help_panel=_PANEL),
    ] = None,
    sandbox: Annotated[
        str | None,
        typer.Option(help="auto, native or docker. Default: FLYWHEEL_SANDBOX.", rich_help_panel=_PANEL),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.", rich_help_panel=_PANEL)] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show tracebacks.", rich_help_panel=_PANEL)] = False,
) -> None:
    # Accepted before and after a command's name, so each level adds what it was given.
    given = {"home": home, "config": config, "sandbox": sandbox, "as_json": as_json, "verbose": verbose}
    context.ensure_object(dict).update({name: value for name, value in given.items() if value})


def command(
    group: typer.Typer,
    name: str,
    view: str,
    failed: Callable[[Any], bool] = lambda result: False,
    dialogue: Callable[["Flywheel", Any], Any] | None = None,
    serves: bool = False,
) -> Callable[[Callable[..., Any]], None]:
    """Register a function of a `Flywheel` and its own options. `view` names what shows its result.

    Without `--json`, a `dialogue` takes the result further with the person at the terminal.
    A command that `serves` returns a running service, which is shown and then waited for.
    """
    shared = inspect.signature(common_options).parameters

    def register(function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def run(**options: Any) -> None:
            context = options["context"]
            common_options(**{key: options.pop(key) for key in shared})
            result = _attempt(lambda flywheel: function(flywheel, **options), context.obj)
            if dialogue and not context.obj.get("as_json"):
                result = _attempt(lambda flywheel: dialogue(flywheel, result), context.obj, sys.stdout)
            if serves:
                _serve(result, view, context.obj.get("as_json", False))
            _show(result, view, context.obj.get("as_json", False))
            sys.exit(1 if failed(result) else 0)

        own = list(inspect.signature(function).parameters.values())[1:]
        parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own, *shared.values())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        group.command(name)(run)

    return register


def _show(result: Any, view: str, as_json: bool, indent: int | None = 2) -> None:
    try:
        if as_json:
            print(json.dumps(result, indent=indent))
        else:
            from swe_flywheel.cli import views

            getattr(views, view)(result)
        sys.stdout.flush()
    except OSError as error:
        if not is_full_disk(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the exit would try the write again.
        fail(f"cannot write the result: {FULL_DISK}", 1, as_json=False)


def _serve(service: "RewardService | Schedule", view: str, as_json: bool) -> NoReturn:
    def announce() -> None:
        _show(service.about, view, as_json, indent=None)  # One line, since a script cannot wait for the end.

    try:
        service.wait(announce)
    except KeyboardInterrupt:
        fail("interrupted; the requests that were left got no answer", _INTERRUPTED, as_json=False)
    except FlywheelError as error:
        fail(str(error), error.exit_status, as_json=False)  # The one document has been printed.
    sys.exit(0)


def _attempt(work: Callable[["Flywheel"], Any], options: dict[str, Any], output: TextIO | None = None) -> Any:
    flywheel = None
    try:
        with redirect_stdout(output or sys.stderr):  # Libraries print; standard output is for the result alone.
            from swe_flywheel.api import Flywheel

            flywheel = Flywheel(options.get("home"), config=options.get("config"), sandbox=options.get("sandbox"))
            return work(flywheel)
    except KeyboardInterrupt:
        fail("interrupted; run the same command again to go on", _INTERRUPTED, options.get("as_json", False))
    except Exception as error:
        if options.get("verbose"):
            print(without_credentials(traceback.format_exc()), file=sys.stderr)
        cause = cause_of(error)
        # On a full disk, git, Prefect's server and jobs each fail in a way of their own.
        unexplained = FULL_DISK not in cause and not isinstance(error, InputError)
        if unexplained and flywheel and has_no_room(flywheel._home.path):
            cause = f"{FULL_DISK} ({cause})"
        fail(cause, getattr(error, "exit_status", 1), options.get("as_json", False))


def fail(cause: str, status: int, as_json: bool) -> NoReturn:
    line = one_line(without_credentials(cause), 1000)
    print(f"error: {line}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": line}))
    if status == _INTERRUPTED:
        # An ordinary exit would wait for the workers. Sandboxes and jobs end when their pipes close.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
