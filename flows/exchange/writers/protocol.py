"""What an export format provides.

A format only writes its own files. `exporting` chooses the tasks, adds the pack, and moves everything into place.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.flows.exchange.image_specs import ImageSpec
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import with_progress
from swe_flywheel.verifiers.grading.cases import Case


class ExportJob(NamedTuple):
    """What a format is asked to write."""

    home: Home
    set_name: str
    cases: Sequence[Case]
    out: Path
    """A new file or an empty folder, in a staging area."""

    def cases_with_progress(self) -> Iterable[Case]:
        """Yield the cases, and show a progress bar meanwhile."""
        return with_progress("Exporting", iter(self.cases), len(self.cases))


class FormatDetails(TypedDict, total=False):
    """The keys of an export's result that only some formats have. `exporting` fills in `tasks` and `next`."""

    tasks: int
    """How many tasks were written."""
    next: str
    """The command that builds the images which the tasks name."""
    rollouts: int
    """How many rollouts were written."""
    taskset: str
    """The id under which the package `verifiers` loads the tasks."""
    gate: dict[str, list[str]]
    """The rules of the quality gate that the set breaks, each with the tasks that break it."""


@dataclass(frozen=True)
class Written:
    """What a format wrote."""

    cases: Sequence[Case]
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Why each other task of the job was left out, by its id."""
    details: FormatDetails = field(default_factory=FormatDetails)


class RowFields(NamedTuple):
    """The fields of a format's rows, in lower case. They tell an export that has no digests from others' files."""

    markers: Set[str]
    """Every row has these, and no other tool writes them."""
    allowed: Set[str]
    """All that a row may have."""


@dataclass(frozen=True)
class ExportFormat:
    """One value of `flywheel export --format`."""

    write: Callable[[ExportJob], Written]
    is_folder: bool
    """`--out` is a folder. Otherwise it is a file of rows."""
    holds_tasks: bool = True
    """The tasks are hardened first, and a pack comes with them. Otherwise it holds rollouts."""
    image: Callable[[Home, Case], ImageSpec] | None = None
    """Describes the image that a task runs in, if the format needs one."""
    side_files: Sequence[Callable[[Path], Path]] = ()
    """For a file of rows: each function names another file that `write` puts beside it."""
    row_fields: RowFields | None = None
    """For a file of rows."""
