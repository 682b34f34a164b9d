"""Messages and progress bars, on standard error."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from swe_flywheel.infra.status_board import Status, StatusBoard
from swe_flywheel.infra.text import printable, without_credentials

Mirror = Callable[[Status], None]
"""Shows a progress bar somewhere else too, such as in Prefect's UI."""
_mirror_factory: ContextVar[Callable[[], Mirror] | None] = ContextVar("mirror_factory", default=None)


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


def say_to_run_log(message: str) -> None:
    """Send a message to the flow run's log alone, as `say` would word it."""
    log.info("%s", printable(without_credentials(message)))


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


def _report_status(line: str) -> None:
    """Send the board's line to the logs. A terminal shows the board itself."""
    if console.is_terminal:
        say_to_run_log(line)
    else:
        say(line)


_board = StatusBoard(console, _report_status)
os.register_at_fork(after_in_child=_board.reset)


@contextmanager
def activity(title: str) -> Iterator[None]:
    """Show what a thread is busy with, such as `building flask`, for the length of the block.

    A log hears of it only if it lasts, so it costs no line to mark work that is usually short.
    """
    with _board.showing(Status(title)):
        yield


@contextmanager
def progress_bar(title: str, total: int, note: Callable[[], str] = str) -> Iterator[Callable[[int], None]]:
    """Show how far some work has come and the time left, and yield the function that advances it.

    `note` gives what else there is to say. A log gets a line for each quarter, and one every `REPORT_SECONDS`.
    """
    make_mirror = _mirror_factory.get()
    status = Status(title, total, note, on_tick=make_mirror() if make_mirror and total else None)

    def advance(steps: int) -> None:
        before = status.done
        status.advance(steps)
        if not console.is_terminal and total > 1 and 4 * status.done // total > 4 * before // total:
            console.print(status.describe(time.monotonic()), soft_wrap=True)

    with _board.showing(status):
        yield advance
    if status.on_tick:
        status.on_tick(status)


@contextmanager
def mirroring_progress(make_mirror: Callable[[], Mirror]) -> Iterator[None]:
    """Give each progress bar that opens in the block a mirror, which is called every few seconds and at its end."""
    token = _mirror_factory.set(make_mirror)
    try:
        yield
    finally:
        _mirror_factory.reset(token)
