"""The ways to print that all views share. Each spells out control characters, since results hold untrusted text."""

import sys
from collections.abc import Container, Iterable, Mapping, Sequence

from swe_flywheel.flows.summaries.formatting import format_counts
from swe_flywheel.infra.progress import open_console, table
from swe_flywheel.infra.text import join_first_few, printable

MAX_LISTED = 20
"""How many items of a long list are printed. `--json` has them all."""


def print_text(text: str) -> None:
    """Print text as it is, apart from its control characters."""
    print(printable(text))


def print_indented(heading: str, lines: Iterable[str]) -> None:
    """Print a line, and others indented below it."""
    print_text("\n  ".join([heading, *lines]))


def print_statement_and_patch(statement: str, patch: str) -> None:
    """Print a task's statement above a patch, without the carriage returns of Windows line ends."""
    print_text(f"{statement}\n\n{patch}".replace("\r\n", "\n"))


def print_table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> None:
    """Print a table. A cell that is None stays empty."""
    cells = (["" if cell is None else cell for cell in row] for row in rows)
    open_console(sys.stdout).print(table(cells, headers))


def print_fields(result: Mapping[str, object], omit: Container[str] = ()) -> None:
    """Print a mapping as a table, with a row for each key that is not in `omit`."""
    print_table((key.replace("_", " "), format_value(value)) for key, value in result.items() if key not in omit)


def print_nothing(result: object) -> None:
    """Print nothing, for a command that has said it all while it ran."""


def format_value(value: object) -> str:
    """Format any value for one cell: a mapping as counts, a list by its first items, and None as `none`."""
    if isinstance(value, Mapping):
        return format_counts(value)
    if isinstance(value, list):
        return join_first_few(value, 5) or "none"
    return "none" if value is None else str(value)


def yes_or_blank(flag: bool) -> str:
    """Format a flag for a column in which only the true ones should stand out."""
    return "yes" if flag else ""
