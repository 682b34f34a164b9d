"""What every benchmark shares: its options, a temporary home to run commands in, and how it prints its figures."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.infra.progress import open_console, table


class Target(NamedTuple):
    """A measured figure, the value that it should reach, and whether it does."""

    name: str
    value: float
    target: float
    met: bool


def at_least(name: str, value: float, least: float, digits: int = 0) -> Target:
    """Return a figure that should be `least` or more. It is compared before it is rounded to `digits`."""
    return Target(name, round(value, digits), least, value >= least)


def at_most(name: str, value: float, most: float, digits: int = 0) -> Target:
    """Return a figure that should be `most` or less. It is compared before it is rounded to `digits`."""
    return Target(name, round(value, digits), most, value <= most)


def figure(name: str, value: float, digits: int) -> Target:
    """Return a figure that has no target."""
    return Target(f"{name} (no target)", round(value, digits), 0, True)


def report(targets: Sequence[Target], as_json: bool) -> None:
    """Print the figures on standard output, as a table or as JSON."""
    if as_json:
        print(json.dumps({"targets": [target._asdict() for target in targets]}))
    else:
        open_console(sys.stdout).print(table(targets, Target._fields))


def make_parser(description: str | None, reads_sources: bool = True) -> argparse.ArgumentParser:
    """Return a parser with the options that the benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    if reads_sources:
        parser.add_argument("--source", action="append", default=[], help="in place of its own; repeatable")
    parser.add_argument("--json", action="store_true")
    return parser


def seconds_for(work: Callable[..., object], *arguments: object) -> float:
    """Call `work` with the arguments, and return the wall-clock time that it took."""
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def command_line(home: Path, config: Path, *arguments: str) -> list[str]:
    """Return the words of a `flywheel` command that prints JSON."""
    return [sys.executable, "-m", "swe_flywheel", "--json", "--home", str(home), "--config", str(config), *arguments]


def run_command(home: Path, config: Path, *arguments: str) -> Any:
    """Run a `flywheel` command and return its JSON. If it fails, exit with its status.

    Annotate the result with its type from `swe_flywheel.api.results`, so that mypy checks the keys that are read.
    """
    process = subprocess.run(command_line(home, config, *arguments), stdout=subprocess.PIPE)
    if process.returncode:  # The command has already printed the cause.
        sys.exit(process.returncode)
    return json.loads(process.stdout)


@contextmanager
def new_home(settings: str) -> Iterator[tuple[Path, Callable[..., Any]]]:
    """Yield a temporary home with these TOML settings, and a function that runs a command in it."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        config = Path(folder, "flywheel.toml")
        config.write_text(settings)
        flywheel = partial(run_command, home, config)
        try:
            yield home, flywheel
        finally:
            flywheel("stop")
