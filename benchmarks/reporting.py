"""What the benchmarks share: their options, a home of their own, and how they print their figures."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.infra.progress import open_console, table


class Target(NamedTuple):
    name: str
    value: float
    target: float
    met: bool


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--source", action="append", default=[], help="in place of the benchmark's own; repeatable")
    options.add_argument("--json", action="store_true")
    return options


def run_command(home: Path, config: Path, *arguments: str) -> Any:
    command = [sys.executable, "-m", "swe_flywheel", "--json", "--home", str(home), "--config", str(config)]
    done = subprocess.run([*command, *arguments], stdout=subprocess.PIPE)
    if done.returncode:  # It has said why.
        sys.exit(done.returncode)
    return json.loads(done.stdout)


@contextmanager
def new_home(settings: str) -> Iterator[tuple[Path, Callable[..., Any]]]:
    """Yields the home, and a function that runs a command in it and returns the JSON."""
    with tempfile.TemporaryDirectory() as folder:
        home, config = Path(folder, "home"), Path(folder, "flywheel.toml")
        config.write_text(settings)
        flywheel = partial(run_command, home, config)
        try:
            yield home, flywheel
        finally:
            flywheel("stop")


def report(targets: Sequence[Target], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"targets": [one._asdict() for one in targets]}))
    else:
        open_console(sys.stdout).print(table([list(one) for one in targets], list(Target._fields)))
