"""Messages and progress bars, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from swe_flywheel.infra.text import printable, without_credentials


def open_console(stream: TextIO) -> Console:
    """Create a console on standard output or error. In a pipe or a log, lines are not folded to a terminal's width."""
    width = None if stream.isatty() else 160
    return Console(stderr=stream is sys.stderr, width=width, markup=False, highlight=False, emoji=False)


console = open_console(sys.stderr)
log = logging.getLogger("swe_flywheel")


def say(message: str) -> None:
    """Print a message for the user, without logins or escapes. Inside a flow it also reaches the run's log."""
    text = printable(without_credentials(message))
    console.print(text, soft_wrap=True)
    log.info("%s", text)


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = (), title: str | None = None) -> Table:
    """Build a table in which every cell shows as plain text, whatever it holds."""
    result = Table(
        title=title,
        title_justify="left",
        show_header=bool(headers),
        box=box.SIMPLE if headers else box.ROUNDED,
    )
    cells = [[Text(printable(str(cell))) for cell in row] for row in rows]
    for header in headers or [""] * max(map(len, cells), default=0):
        result.add_column(header, overflow="fold")
    for row in cells:
        result.add_row(*row)
    return result


def show_table(title: str, rows: Iterable[Sequence[object]]) -> None:
    """Print a titled table on standard error."""
    console.print(table(rows, title=title))


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield the function that advances it. A log file gets a line per quarter instead."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    quiet = not console.is_terminal
    with Progress(*columns, TimeElapsedColumn(), console=console, transient=True, disable=quiet) as bars:
        bar = bars.add_task(printable(title), total=total)
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            before = done
            done += steps
            bars.advance(bar, steps)
            if quiet and total > 1 and 4 * done // total > 4 * before // total:
                console.print(f"{printable(title)}: {done}/{total}", soft_wrap=True)

        yield advance
