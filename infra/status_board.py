"""The status board: what this process is doing just now, how far it has come, and how long the rest will take."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from swe_flywheel.infra.text import join_first_few, printable, without_credentials

REPORT_SECONDS = 20
"""How often a log gets a line while work goes on."""
_TICK_SECONDS = 5
_FIRST_MOMENT = 1
"""Steps that end within this many seconds were stored already, and say nothing about the pace."""
_MOST_ROWS = 12


@dataclass(eq=False)
class Status:
    """One piece of work that is going on. With a `total` it has steps, and otherwise only an age."""

    title: str
    total: int | None = None
    note: Callable[[], str] = str
    """Gives what else there is to say, such as the rejections so far."""
    on_tick: Callable[["Status"], None] | None = None
    """Is called every few seconds, from another thread."""
    done: int = 0
    done_at_once: int = 0
    began: float = field(default_factory=time.monotonic)
    context: Context = field(default_factory=copy_context)
    """The context in which the work began, which knows its flow run."""

    def advance(self, steps: int) -> None:
        """Count finished steps."""
        self.done += steps
        if time.monotonic() - self.began < _FIRST_MOMENT:
            self.done_at_once += steps

    def describe(self, now: float) -> str:
        """Say how the work stands, on one line that holds no login or escape."""
        elapsed = now - self.began
        if self.total is None:
            text = f"{self.title} ({format_duration(elapsed)})"
        else:
            parts = [f"{self.done}/{self.total}", self.note(), self._time_left(self.total, elapsed)]
            text = f"{self.title}: {', '.join(filter(None, parts))}"
        return printable(without_credentials(text))

    def _time_left(self, total: int, elapsed: float) -> str:
        if self.done >= total:
            return f"took {format_duration(elapsed)}"
        timed_steps = self.done - self.done_at_once
        if not timed_steps:
            return f"{format_duration(elapsed)} so far, time left not known yet"
        return f"about {format_duration(elapsed / timed_steps * (total - self.done))} left"


def format_duration(seconds: float) -> str:
    """Round a duration to the unit that a person would use."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def summarise(statuses: Sequence[Status], now: float) -> str:
    """Put all that is going on in one line: first the work that has steps, and then what it is busy with."""
    sentences = [status.describe(now) for status in statuses if status.total is not None]
    if activities := [status.describe(now) for status in statuses if status.total is None]:
        sentences.append(f"Now: {join_first_few(activities)}")
    return ". ".join(sentences)


class StatusBoard:
    """Shows the statuses of all threads together: live in a terminal, and as a line now and then for logs."""

    def __init__(self, console: Console, report: Callable[[str], None]) -> None:
        """`report` is given that line every `REPORT_SECONDS`."""
        self._console = console
        self._report = report
        self.reset()

    def reset(self) -> None:
        """Forget all statuses, as a forked process must, since it has none of the threads that they belong to."""
        self._statuses: tuple[Status, ...] = ()
        self._lock = threading.Lock()
        self._emptied = threading.Event()
        self._live: Live | None = None

    @contextmanager
    def showing(self, status: Status) -> Iterator[None]:
        """Show a status for the length of the block."""
        with self._lock:
            self._statuses += (status,)
            if len(self._statuses) == 1:
                self._start()
        try:
            yield
        finally:
            with self._lock:
                self._statuses = tuple(other for other in self._statuses if other is not status)
                if not self._statuses:
                    self._stop()

    def _start(self) -> None:
        self._emptied = threading.Event()
        threading.Thread(target=self._tick_until, args=[self._emptied], daemon=True).start()
        if self._console.is_terminal:
            self._live = Live(console=self._console, get_renderable=self._draw, transient=True, refresh_per_second=2)
            self._live.start(refresh=True)

    def _stop(self) -> None:
        self._emptied.set()
        if self._live:
            self._live.stop()
            self._live = None

    def _tick_until(self, emptied: threading.Event) -> None:
        ticks = 0
        while not emptied.wait(_TICK_SECONDS):
            ticks += 1
            statuses = self._statuses
            if statuses and ticks % (REPORT_SECONDS // _TICK_SECONDS) == 0:
                statuses[0].context.copy().run(self._report, summarise(statuses, time.monotonic()))
            for status in statuses:
                if status.on_tick:
                    status.context.copy().run(status.on_tick, status)

    def _draw(self) -> Table:
        grid = Table.grid(padding=(0, 1))
        for status in sorted(self._statuses, key=lambda status: status.total is None)[:_MOST_ROWS]:
            bar = "" if status.total is None else ProgressBar(status.total, status.done, width=12)
            grid.add_row(bar, Text(status.describe(time.monotonic())))
        return grid
