"""Applies the hunks of one file, with no fuzz.

Every old line of a hunk must be in the file, and its place must be certain. A header's line numbers may be wrong or
missing, and the patch's line endings may differ from the file's.
"""

import io
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from swe_flywheel.environments.patches.parsing import Hunk, PatchError

_MAX_COMPARED_LINES = 20_000_000
_ROUGH_CONTEXT = 3
"""The lines of context on each side by which `apply_what_fits` places a change."""


class HunkMismatch(Exception):
    """A hunk fits nowhere in its file, or its place is not certain."""

    def __init__(self, hunk: Hunk, cause: str) -> None:
        super().__init__(f"the hunk at line {hunk.line} {cause}")
        self.hunk = hunk


class ComparisonBudget:
    """Limits the work of applying one patch, in lines read and compared. An honest patch uses a small part of it."""

    def __init__(self) -> None:
        self._remaining = _MAX_COMPARED_LINES

    def spend(self, lines: int) -> None:
        """Count this much work, and raise `PatchError` once the budget is used up."""
        self._remaining -= lines
        if self._remaining < 0:
            raise PatchError("the patch takes more than the limit of work to apply")


class _LineEdit(NamedTuple):
    """Replaces the old lines from `start` up to `stop` by `lines`."""

    start: int
    stop: int
    lines: list[bytes]

    @property
    def span(self) -> tuple[int, int]:
        """The start and stop of the old lines."""
        return self.start, self.stop

    def shifted(self, offset: int) -> "_LineEdit":
        """Return the same edit, `offset` lines further down."""
        return _LineEdit(self.start + offset, self.stop + offset, self.lines)


class _LineEndings(NamedTuple):
    """One way to turn the lines of a patch back into lines of its file."""

    convert: Callable[[bytes], bytes]
    convert_unterminated: Callable[[bytes], bytes]
    """For a last line that has no newline in its file."""


class _DecodedHunk(NamedTuple):
    """A hunk's old lines and edits, with their line endings converted. Every line has an ending."""

    hunk: Hunk
    old_lines: list[bytes]
    edits: list[_LineEdit]
    """One for each run of changed lines, counted within `old_lines`."""
    ends_unterminated: bool | None
    """Whether the new text has no last newline. None if the hunk says nothing about the end of the file."""


def apply_hunks(data: bytes, hunks: Sequence[Hunk], is_crlf: bool, budget: ComparisonBudget) -> bytes:
    """Return the file with all the hunks applied, or raise `HunkMismatch`. `is_crlf` says how the patch was saved."""
    budget.spend(2 * data.count(b"\n") + len(data) // 100)
    file = _OldFile(data, budget)
    mismatches = []
    for endings in _possible_endings(data, is_crlf):
        try:
            return file.apply([_decode(hunk, endings, is_new_file=not data) for hunk in hunks])
        except HunkMismatch as mismatch:
            mismatches.append(mismatch)
    raise max(mismatches, key=lambda mismatch: mismatch.hunk.line)  # That attempt got furthest.


def apply_what_fits(data: bytes, hunks: Sequence[Hunk], is_crlf: bool, budget: ComparisonBudget) -> bytes:
    """Apply the changes whose place can be guessed, and skip the rest. Use it only on files that decide no verdict."""
    endings = _possible_endings(data, is_crlf)[0]
    return _OldFile(data, budget).apply_roughly([_decode(hunk, endings, is_new_file=not data) for hunk in hunks])


def _possible_endings(data: bytes, is_crlf: bool) -> list[_LineEndings]:
    """List the conversions to try, likeliest first.

    An editor may have given the whole patch CRLF, and a pipe in text mode may have taken the file's own CRs away.
    """
    restore = _without_cr if is_crlf else bytes
    options = [_LineEndings(restore, restore)]
    if is_crlf:
        options.append(_LineEndings(bytes, restore))
    if 0 < data.count(b"\r\n") == data.count(b"\n"):
        all_crlf = _LineEndings(lambda line: _with_cr(restore(line)), restore)
        return [all_crlf, *options] if is_crlf else [*options, all_crlf]
    return options


def _without_cr(line: bytes) -> bytes:
    return line[:-2] + b"\n" if line.endswith(b"\r\n") else line


def _with_cr(line: bytes) -> bytes:
    return line if line.endswith(b"\r\n") else line[:-1] + b"\r\n"


def _decode(hunk: Hunk, endings: _LineEndings, is_new_file: bool) -> _DecodedHunk:
    old_lines: list[bytes] = []
    edits = []
    ends_unterminated = None
    for is_context, run in groupby(_marked_lines(hunk, endings, is_new_file), lambda line: line[0] == b" "):
        start = len(old_lines)
        added = []
        for mark, line, is_unterminated in run:
            if mark == b"+":
                added.append(line)
            else:
                old_lines.append(line)
            if is_unterminated:
                ends_unterminated = bool(ends_unterminated) or mark != b"-"
        if not is_context:
            edits.append(_LineEdit(start, len(old_lines), added))
    return _DecodedHunk(hunk, old_lines, edits, ends_unterminated)


def _marked_lines(hunk: Hunk, endings: _LineEndings, is_new_file: bool) -> Iterator[tuple[bytes, bytes, bool]]:
    """Yield each line's mark (`+`, `-` or a space), its text, and whether it has no newline in its file."""
    for line, following in pairwise([*hunk.lines, b""]):
        is_unterminated = following.startswith(b"\\ ")
        convert = endings.convert_unterminated if is_unterminated else endings.convert
        if line[:1] in b"+- ":
            yield line[:1], convert(line[1:]), is_unterminated
        elif not line.startswith(b"\\ "):  # Its mark was stripped.
            mark = b"+" if is_new_file and not line.strip() else b" "
            yield mark, convert(line), is_unterminated


class _OldFile:
    """The lines of a file before the patch, in which hunks are located."""

    def __init__(self, data: bytes, budget: ComparisonBudget) -> None:
        self._budget = budget
        self._is_unterminated = bool(data) and not data.endswith(b"\n")
        self._lines = io.BytesIO(data + b"\n" if self._is_unterminated else data).readlines()

    def apply(self, hunks: list[_DecodedHunk]) -> bytes:
        """Return the new content. Raise `HunkMismatch` if a hunk has no certain place, or two of them overlap."""
        placed: list[tuple[_LineEdit, Hunk]] = []
        drift = 0
        is_unterminated = self._is_unterminated
        for decoded in hunks:
            if not decoded.edits:
                continue
            position = self._locate(decoded, drift)
            drift = 0 if decoded.hunk.start is None else position - decoded.hunk.start
            placed += [(edit.shifted(position), decoded.hunk) for edit in decoded.edits]
            if decoded.ends_unterminated is not None:
                is_unterminated = decoded.ends_unterminated
        placed.sort(key=lambda pair: pair[0].span)
        for (edit, _), (following, hunk) in pairwise(placed):
            if following.start < edit.stop or following.span == edit.span:
                raise HunkMismatch(hunk, "changes the same lines as another")
        data = self._with_edits([edit for edit, _ in placed])
        return data[:-1] if is_unterminated else data

    def apply_roughly(self, hunks: list[_DecodedHunk]) -> bytes:
        """Return the new content, with each run of changed lines placed by itself, or else dropped."""
        edits = (self._place_roughly(edit, decoded.old_lines) for decoded in hunks for edit in decoded.edits)
        return self._with_edits(sorted(filter(None, edits), key=lambda edit: edit.span))

    def _place_roughly(self, edit: _LineEdit, old_lines: list[bytes]) -> _LineEdit | None:
        """Place an edit by its context on both sides, one side or none. Failing that, added lines go to the end."""
        above, below = max(edit.start - _ROUGH_CONTEXT, 0), edit.stop + _ROUGH_CONTEXT
        for start, stop in ((above, below), (above, edit.stop), (edit.start, below), edit.span):
            context = old_lines[start:stop]
            positions = self._find_all(context, may_be_stripped=False) if any(map(bytes.strip, context)) else []
            if len(positions) == 1:
                return edit.shifted(positions[0] - start)
        end = len(self._lines)
        return _LineEdit(end, end, edit.lines) if edit.start == edit.stop else None

    def _with_edits(self, edits: list[_LineEdit]) -> bytes:
        lines = []
        copied = 0
        for edit in edits:
            lines += self._lines[copied : edit.start]
            lines += edit.lines
            copied = max(copied, edit.stop)
        return b"".join(lines + self._lines[copied:])

    def _locate(self, decoded: _DecodedHunk, drift: int) -> int:
        """Return the index of a hunk's first old line: where its header says, or else where its old lines are.

        `drift` is how far off the header of the previous hunk was.
        """
        hunk, old_lines = decoded.hunk, decoded.old_lines
        at_end = len(self._lines) - len(old_lines)
        must_end_file = decoded.ends_unterminated is not None
        stated = None if hunk.start is None else max(hunk.start, 0) + drift
        if must_end_file or not self._lines:
            stated = at_end
        if stated is not None and 0 <= stated <= at_end:
            is_credible = old_lines or hunk.is_counted or stated == at_end
            if is_credible and self._matches_at(old_lines, stated, hunk.ends_patch):
                return stated
        if not old_lines:
            raise HunkMismatch(hunk, "has no context to place it by")
        positions = self._find_all(old_lines, hunk.ends_patch)
        if not positions or must_end_file:
            raise HunkMismatch(hunk, "has lines that are not in the file")
        if len(positions) > 1 and hunk.anchors:
            positions = self._first_below_anchors(hunk.anchors, positions) or positions
        if len(positions) == 1:
            return positions[0]
        # A tool's header is near the truth, as git assumes too. One that a model made up says nothing.
        if stated is not None and hunk.is_counted:
            nearest, second = sorted(positions, key=lambda position: abs(position - stated))[:2]
            if abs(nearest - stated) < abs(second - stated):
                return nearest
        raise HunkMismatch(hunk, f"fits in {len(positions)} places")

    def _first_below_anchors(self, anchors: Sequence[bytes], positions: list[int]) -> list[int]:
        """Return those of `positions` that the anchors lead to.

        From each line that the first anchor matches, go down to the next match of each further anchor, and from there
        to the next of `positions`.
        """
        self._budget.spend(len(anchors) * (2 * len(self._lines) + 500))
        reached, *inner_matches = map(self._lines_starting_with, anchors)
        for stops in (*inner_matches, positions):
            next_stops = (bisect_left(stops, position) for position in reached)
            reached = sorted({stops[index] for index in next_stops if index < len(stops)})
        return reached

    def _lines_starting_with(self, anchor: bytes) -> list[int]:
        pattern = re.compile(rb"\s*%b(?!\w)" % re.escape(anchor[:200]))
        return [index for index, line in enumerate(self._lines) if pattern.match(line)]

    def _find_all(self, lines: list[bytes], may_be_stripped: bool) -> list[int]:
        """Return every index at which the file has these lines. Only the places of the rarest one are compared."""
        occurrences = [self._positions_by_line.get(line.rstrip(), []) for line in lines]
        rarest = min(range(len(lines)), key=lambda index: len(occurrences[index]))
        starts = (position - rarest for position in occurrences[rarest])
        return [start for start in starts if self._matches_at(lines, start, may_be_stripped)]

    def _matches_at(self, lines: list[bytes], start: int, may_be_stripped: bool) -> bool:
        """Tell whether the file has these lines at `start`. If `may_be_stripped`, the last may lack trailing space."""
        self._budget.spend(5 + len(lines) // 4)
        actual = self._lines[start : start + len(lines)] if start >= 0 else []
        if actual == lines:
            return True
        if not may_be_stripped or len(actual) != len(lines):
            return False
        return actual[:-1] == lines[:-1] and actual[-1].rstrip() == lines[-1].rstrip(b"\r\n")

    @cached_property
    def _positions_by_line(self) -> dict[bytes, list[int]]:
        self._budget.spend(2 * len(self._lines))
        positions = defaultdict(list)
        for index, line in enumerate(self._lines):
            positions[line.rstrip()].append(index)
        return positions
