"""Candidates that hold two or three mutations, each of which was admitted as a task of its own."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.candidates.commits import candidate_from
from swe_flywheel.environments.files.deltas import apply_delta
from swe_flywheel.environments.files.trees import load_tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges
from swe_flywheel.environments.records import Candidate, Task
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.storage.blobs import Blobs

_GROUP_SIZES = (2, 2, 3)


class Bug(NamedTuple):
    """An admitted mutation, and a call that shows it."""

    task: Task
    call: str

    @property
    def path(self) -> str:
        """The file that the mutation is in."""
        return TestId(self.task.focus).path


def group_bugs(bugs: Iterable[Bug], across_files: bool) -> Iterator[list[Bug]]:
    """Put each bug into one group of two or three that can be combined, and yield each group when it is full.

    The bugs of a group lie in different functions or, with `across_files`, in different files.
    """
    sizes = itertools.cycle(_GROUP_SIZES)
    unfilled: list[tuple[int, list[Bug]]] = []
    for bug in bugs:
        for size, group in unfilled:
            if all(_can_combine(bug, other, across_files) for other in group):
                group.append(bug)
                if len(group) == size:
                    unfilled.remove((size, group))
                    yield group
                break
        else:
            unfilled.append((next(sizes), [bug]))
    yield from (group for _, group in unfilled if len(group) > 1)


def _can_combine(bug: Bug, other: Bug, across_files: bool) -> bool:
    """Tell whether two bugs share a gold tree and a split, lie apart, and are shown by different calls."""
    are_related = bug.task.snapshot == other.task.snapshot and bug.task.split == other.task.split
    lie_apart = bug.path != other.path if across_files else bug.task.focus != other.task.focus
    return are_related and lie_apart and bug.call != other.call


def combine_bugs(blobs: Blobs, bugs: Sequence[Bug]) -> Candidate:
    """Make the candidate that has all of these bugs. Each fails tests by itself, so a patch has to mend them all."""
    first = bugs[0].task
    gold = load_tree(blobs, first.snapshot)
    edits = []
    for bug in bugs:
        mutant = content(apply_delta(gold, blobs.get_json(bug.task.delta)), bug.path)
        mutant_lines = mutant.splitlines(True)
        for old, new in changed_line_ranges(content(gold, bug.path), mutant):
            edits.append((bug.path, old.start, old.stop, mutant_lines[new.start - 1 : new.stop - 1]))
    lines_by_file = {path: content(gold, path).splitlines(True) for path, *_ in edits}
    for path, start, stop, replacement in sorted(edits, reverse=True):
        lines_by_file[path][start - 1 : stop - 1] = replacement
    broken = {**gold, **{path: File(b"".join(lines), gold[path].mode) for path, lines in lines_by_file.items()}}
    candidate = candidate_from(blobs, first.source, "combined", first.snapshot, broken, gold, list(lines_by_file))
    return candidate.but(focus=first.focus, code=first.code, leads=tuple(bug.call for bug in bugs))
