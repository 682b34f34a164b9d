"""Applying a file's hunks. Every old line of a hunk must be in the file, in one place that is certain. Pure."""

import io
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from swe_flywheel.environments.patches.parsing import Hunk, PatchError


class Misfit(Exception):
    def __init__(self, hunk: Hunk, cause: str) -> None:
        super().__init__(f"the hunk at line {hunk.line} {cause}")
        self.hunk = hunk


class ComparisonBudget:
    """The lines that one patch may have read and compared. An honest one uses a small part of it."""

    def __init__(self) -> None:
        self._left = 20_000_000

    def spend(self, lines: int) -> None:
        self._left -= lines
        if self._left < 0:
            raise PatchError("the patch takes more than the limit of work to apply")


class _Run(NamedTuple):
    """Adjacent changed lines."""

    start: int
    stop: int
    lines: list[bytes]


class _Reading(NamedTuple):
    line: Callable[[bytes], bytes]
    bare_line: Callable[[bytes], bytes]
    """For one that has no newline in its file."""


class _Change(NamedTuple):
    """A hunk in one reading of its line endings. Every line has an ending."""

    hunk: Hunk
    old: list[bytes]
    runs: list[_Run]
    """Within `old`."""
    ends_bare: bool | None
    """Whether the new text has no last newline, if the hunk says anything about the end of the file."""


def with_hunks(data: bytes, hunks: Sequence[Hunk], is_crlf: bool, budget: ComparisonBudget) -> bytes:
    """Raises `Misfit`."""
    budget.spend(2 * data.count(b"\n") + len(data) // 100)
    text, misfits = _Text(data, budget), list[Misfit]()
    for reading in _readings(data, is_crlf):
        try:
            return text.edited([_change(hunk, reading, not data) for hunk in hunks])
        except Misfit as misfit:
            misfits.append(misfit)
    raise max(misfits, key=lambda misfit: misfit.hunk.line)


def with_what_fits(data: bytes, hunks: Sequence[Hunk], is_crlf: bool, budget: ComparisonBudget) -> bytes:
    """A guess, which is only for files that decide no verdict."""
    reading = _readings(data, is_crlf)[0]
    return _Text(data, budget).roughly_edited([_change(hunk, reading, not data) for hunk in hunks])


def _readings(data: bytes, is_crlf: bool) -> list[_Reading]:
    """What a line was before an editor gave the patch CRLF, or a pipe in text mode took the file's away."""
    restored = _without_cr if is_crlf else bytes
    readings = [_Reading(restored, restored), *[_Reading(bytes, restored)] * is_crlf]
    if 0 < data.count(b"\r\n") == data.count(b"\n"):
        return [_Reading(lambda line: _with_cr(restored(line)), restored), *readings][:: 1 if is_crlf else -1]
    return readings


def _without_cr(line: bytes) -> bytes:
    return line[:-2] + b"\n" if line.endswith(b"\r\n") else line


def _with_cr(line: bytes) -> bytes:
    return line if line.endswith(b"\r\n") else line[:-1] + b"\r\n"


def _change(hunk: Hunk, reading: _Reading, is_new: bool) -> _Change:
    old, runs, ends_bare = list[bytes](), list[_Run](), None
    for is_context, lines in groupby(_marked(hunk, reading, is_new), lambda line: line[0] == b" "):
        start, added = len(old), list[bytes]()
        for mark, line, is_bare in lines:
            (added if mark == b"+" else old).append(line)
            ends_bare = (bool(ends_bare) or mark != b"-") if is_bare else ends_bare
        runs += [] if is_context else [_Run(start, len(old), added)]
    return _Change(hunk, old, runs, ends_bare)


def _marked(hunk: Hunk, reading: _Reading, is_new: bool) -> Iterator[tuple[bytes, bytes, bool]]:
    """Each line's mark, its text, and whether it has no newline in its file."""
    for line, following in zip(hunk.lines, [*hunk.lines[1:], b""], strict=False):
        is_bare = following.startswith(b"\\ ")
        read = reading.bare_line if is_bare else reading.line
        if line[:1] in b"+- ":
            yield line[:1], read(line[1:]), is_bare
        elif not line.startswith(b"\\ "):  # Its mark was stripped.
            yield b"+" if is_new and not line.strip() else b" ", read(line), is_bare


class _Text:
    def __init__(self, data: bytes, budget: ComparisonBudget) -> None:
        self._is_bare, self._budget = not data.endswith(b"\n") and bool(data), budget
        self._lines = io.BytesIO(data + b"\n" * self._is_bare).readlines()

    def edited(self, changes: list[_Change]) -> bytes:
        runs, drift, is_bare = list[tuple[_Run, Hunk]](), 0, self._is_bare
        for change in (change for change in changes if change.runs):
            at = self._place(change, drift)
            drift = at - change.hunk.start if change.hunk.start is not None else 0
            runs += [(_Run(at + start, at + stop, lines), change.hunk) for start, stop, lines in change.runs]
            is_bare = is_bare if change.ends_bare is None else change.ends_bare
        runs.sort(key=lambda pair: pair[0][:2])
        for (run, _), (following, hunk) in pairwise(runs):
            if following.start < run.stop or following[:2] == run[:2]:
                raise Misfit(hunk, "changes the same lines as another")
        return self._joined([run for run, _ in runs], is_bare)

    def roughly_edited(self, changes: list[_Change]) -> bytes:
        """Each run goes by the context on one side of it. One that only adds lines goes to the end otherwise."""
        runs = []
        for change in changes:
            for start, stop, lines in change.runs:
                sides = (max(start - 3, 0), stop + 3), (max(start - 3, 0), stop), (start, stop + 3), (start, stop)
                for first, last in sides:
                    old = change.old[first:last]
                    if any(map(bytes.strip, old)) and len(places := self._places(old, False)) == 1:
                        runs.append(_Run(places[0] + start - first, places[0] + stop - first, lines))
                        break
                else:
                    runs += [_Run(len(self._lines), len(self._lines), lines)] * (start == stop)
        return self._joined(sorted(runs, key=lambda run: run[:2]), False)

    def _joined(self, runs: list[_Run], is_bare: bool) -> bytes:
        parts, taken = list[bytes](), 0
        for start, stop, lines in runs:
            parts += [*self._lines[taken:start], *lines]
            taken = max(taken, stop)
        data = b"".join([*parts, *self._lines[taken:]])
        return data[:-1] if is_bare else data

    def _place(self, change: _Change, drift: int) -> int:
        """Where the header says, or else where the old lines are. `drift` is how far off the last header was."""
        hunk, old, end = change.hunk, change.old, len(self._lines) - len(change.old)
        stated = None if hunk.start is None else max(hunk.start, 0) + drift
        if change.ends_bare is not None or not self._lines:
            stated = end
        is_placeable = stated is not None and 0 <= stated <= end and (old or hunk.is_counted or stated == end)
        if stated is not None and is_placeable and self._has(old, stated, hunk.ends_patch):
            return stated
        if not old:
            raise Misfit(hunk, "has no context to place it by")
        if not (places := self._places(old, hunk.ends_patch)) or change.ends_bare is not None:
            raise Misfit(hunk, "has lines that are not in the file")
        if len(places) > 1 and hunk.anchors:
            places = self._first_below(hunk.anchors, places) or places
        if len(places) == 1:
            return places[0]
        # A tool's header is near the truth, as for git. One that a model made up says nothing.
        if stated is not None and hunk.is_counted:
            nearest, second = sorted(places, key=lambda at: abs(at - stated))[:2]
            if abs(nearest - stated) < abs(second - stated):
                return nearest
        raise Misfit(hunk, f"fits in {len(places)} places")

    def _first_below(self, anchors: Sequence[bytes], places: list[int]) -> list[int]:
        """From each line that the first anchor may mean, the next of the following anchor, and at last of `places`."""
        self._budget.spend(len(anchors) * (2 * len(self._lines) + 500))
        patterns = (re.compile(rb"\s*%b(?!\w)" % re.escape(anchor[:200])) for anchor in anchors)
        found, *inner = ([at for at, line in enumerate(self._lines) if pattern.match(line)] for pattern in patterns)
        for lines in (*inner, places):
            found = sorted({lines[index] for at in found if (index := bisect_left(lines, at)) < len(lines)})
        return found

    def _places(self, old: list[bytes], is_stripped: bool) -> list[int]:
        """Only where the rarest of the lines stands is anything compared."""
        found = [self._index.get(line.rstrip(), []) for line in old]
        rarest = min(range(len(old)), key=lambda index: len(found[index]))
        starts = (at - rarest for at in found[rarest])
        return [at for at in starts if self._has(old, at, is_stripped)]

    def _has(self, old: list[bytes], at: int, is_stripped: bool) -> bool:
        self._budget.spend(5 + len(old) // 4)
        here = self._lines[at : at + len(old)] if at >= 0 else []
        if here == old or len(here) != len(old):
            return here == old
        return is_stripped and here[:-1] == old[:-1] and here[-1].rstrip() == old[-1].rstrip(b"\r\n")

    @cached_property
    def _index(self) -> dict[bytes, list[int]]:
        self._budget.spend(2 * len(self._lines))
        index = defaultdict(list)
        for at, line in enumerate(self._lines):
            index[line.rstrip()].append(at)
        return index
