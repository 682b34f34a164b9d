"""Turns a function of a `Flywheel` into a command, with the common options, JSON output, and errors on one line."""

import functools
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, Protocol, TextIO, TypeVar

import typer
from typer import Option

from swe_flywheel.infra.errors import FULL_DISK, FlywheelError, InputError, describe_error, has_no_room, is_full_disk
from swe_flywheel.infra.text import one_line, without_credentials

if TYPE_CHECKING:
    from swe_flywheel.api.flywheel import Flywheel

R = TypeVar("R")
About = TypeVar("About", covariant=True)
_PANEL = "Common options"
_INTERRUPTED_STATUS = 130


@dataclass
class CommonOptions:
    """The options that every command takes."""

    home: Path | None = None
    config: Path | None = None
    sandbox: str | None = None
    as_json: bool = False
    verbose: bool = False


class RunningService(Protocol[About]):
    """What a command returns if it runs until it is interrupted."""

    @property
    def about(self) -> About:
        """What to print once the service is up."""

    def wait(self, ready: Callable[[], None], /) -> None:
        """Call `ready`, and then serve until interrupted."""


def collect_common_options(
    context: typer.Context,
    home: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where state lives. Default: FLYWHEEL_HOME, or .flywheel.", rich_help_panel=_PANEL),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Settings. Default: flywheel.toml.", rich_help_panel=_PANEL)
    ] = None,
    sandbox: Annotated[
        str | None, Option(help="auto, native or docker. Default: FLYWHEEL_SANDBOX.", rich_help_panel=_PANEL)
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON document.", rich_help_panel=_PANEL)] = False,
    verbose: Annotated[bool, Option("--verbose", help="Show tracebacks.", rich_help_panel=_PANEL)] = False,
) -> None:
    """Add the common options of one level to `context.obj`. They may come before or after a command's name."""
    common = context.ensure_object(CommonOptions)
    common.home = home or common.home
    common.config = config or common.config
    common.sandbox = sandbox or common.sandbox
    common.as_json = as_json or common.as_json
    common.verbose = verbose or common.verbose


def subcommands(parent: typer.Typer, name: str, help_text: str) -> typer.Typer:
    """Add and return a group of commands that share a first word, such as `tasks`."""
    group = typer.Typer(no_args_is_help=True)
    group.callback(help=help_text)(collect_common_options)
    parent.add_typer(group, name=name)
    return group


def command(
    group: typer.Typer,
    name: str,
    view: Callable[[R], None],
    failed: Callable[[R], bool] = lambda result: False,
    dialogue: Callable[["Flywheel", R], None] | None = None,
) -> Callable[[Callable[..., R]], None]:
    """Return a decorator that registers a function of a `Flywheel` and its own options as a command.

    `view` prints its result, unless `--json` is given. The exit status is 1 if `failed` holds for the result.
    Without `--json`, a `dialogue` first goes through the result with the person at the terminal.
    """

    def finish(result: R, common: CommonOptions) -> NoReturn:
        if dialogue and not common.as_json:
            _run_reporting_errors(lambda flywheel: dialogue(flywheel, result), common, sys.stdout)
        _print_result(result, view, common.as_json, indent=2)
        sys.exit(1 if failed(result) else 0)

    return lambda function: _register(group, name, function, finish)


def service_command(
    group: typer.Typer, name: str, view: Callable[[R], None]
) -> Callable[[Callable[..., RunningService[R]]], None]:
    """Return a decorator like `command`, for a function that starts a service. It prints `about`, and then waits."""

    def finish(service: RunningService[R], common: CommonOptions) -> NoReturn:
        try:
            # The JSON is one line, since a script cannot wait for the end of the output.
            service.wait(lambda: _print_result(service.about, view, common.as_json, indent=None))
        except KeyboardInterrupt:
            fail("interrupted; the requests that were left got no answer", _INTERRUPTED_STATUS, as_json=False)
        except FlywheelError as error:
            fail(str(error), error.exit_status, as_json=False)  # The one JSON document has been printed.
        sys.exit(0)

    return lambda function: _register(group, name, function, finish)


def fail(cause: str, status: int, as_json: bool) -> NoReturn:
    """Print an error on one line, and with `as_json` also as JSON on standard output. Then exit."""
    line = one_line(without_credentials(cause), 1000)
    print(f"error: {line}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": line}))
    if status == _INTERRUPTED_STATUS:
        # An ordinary exit would wait for the workers. Sandboxes and jobs end when their pipes close.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def _register(
    group: typer.Typer, name: str, function: Callable[..., R], finish: Callable[[R, CommonOptions], None]
) -> None:
    """Register a command that calls `function` and hands its result to `finish`.

    Typer reads a command's options from its signature. So the one that it gets lacks the function's first parameter,
    the `Flywheel`, and has the common options in addition.
    """
    _, *own_parameters = inspect.signature(function).parameters.values()
    common_parameters = inspect.signature(collect_common_options).parameters

    @functools.wraps(function)
    def run(**options: Any) -> None:
        context = options["context"]
        collect_common_options(**{option: options.pop(option) for option in common_parameters})
        result = _run_reporting_errors(lambda flywheel: function(flywheel, **options), context.obj, sys.stderr)
        finish(result, context.obj)

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own_parameters, *common_parameters.values())
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    group.command(name)(run)


def _run_reporting_errors(work: Callable[["Flywheel"], R], common: CommonOptions, output: TextIO) -> R:
    """Open the home and call `work`. On any error, print it on one line and exit.

    Whatever is printed meanwhile goes to `output`, because libraries print, and standard output is for the result.
    """
    flywheel = None
    try:
        with redirect_stdout(output):
            from swe_flywheel.api.flywheel import Flywheel

            flywheel = Flywheel(common.home, config=common.config, sandbox=common.sandbox)
            return work(flywheel)
    except KeyboardInterrupt:
        fail("interrupted; run the same command again to go on", _INTERRUPTED_STATUS, common.as_json)
    except Exception as error:
        if common.verbose:
            print(without_credentials(traceback.format_exc()), file=sys.stderr)
        cause = describe_error(error)
        # On a full disk, git, Prefect's server and jobs each fail in a way of their own.
        is_explained = isinstance(error, InputError) or is_full_disk(error)
        if not is_explained and flywheel and has_no_room(flywheel.home_path):
            cause = f"{FULL_DISK} ({cause})"
        fail(cause, error.exit_status if isinstance(error, FlywheelError) else 1, common.as_json)


def _print_result(result: R, view: Callable[[R], None], as_json: bool, indent: int | None) -> None:
    try:
        if as_json:
            print(json.dumps(result, indent=indent))
        else:
            view(result)
        sys.stdout.flush()
    except OSError as error:
        if not is_full_disk(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the exit would try the write again.
        fail(f"cannot write the result: {FULL_DISK}", 1, as_json=False)
