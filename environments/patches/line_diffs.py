"""Finds the lines in which two texts differ, in time that grows only with their length."""

import bisect
import difflib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

Lines = Sequence[Hashable]
Match = tuple[int, int]
"""The index of an old line, and that of the new line that it is paired with."""

_STEPS_PER_LINE = 2000
_MAX_STEPS = 4_000_000


class LineSpan(NamedTuple):
    """A run of old lines and the run of new lines in its place, counted from 0."""

    old_start: int
    old_stop: int
    new_start: int
    new_stop: int


def changed_spans(old: Lines, new: Lines) -> list[LineSpan]:
    """Return each run of lines that differ.

    The runs are difflib's, which read well and which fingerprints depend on. Its time is cubic at worst, so it gets
    a budget of steps, and what is left after that is matched by a linear method.
    """
    head, tail = common_ends(old, new)
    old = old[head : len(old) - tail]
    new = new[head : len(new) - tail]
    spans = []
    old_start = new_start = 0
    for old_stop, new_stop in [*sorted(_matches(old, new)), (len(old), len(new))]:
        if (old_stop, new_stop) != (old_start, new_start):
            spans.append(LineSpan(head + old_start, head + old_stop, head + new_start, head + new_stop))
        old_start, new_start = old_stop + 1, new_stop + 1
    return spans


def unified_diff_lines(old: Sequence[str], new: Sequence[str], name: str, context: int) -> Iterator[str]:
    """Yield the lines of a unified diff for a person or a model to read. Equal texts give none."""
    hunks: list[list[LineSpan]] = []
    for span in changed_spans(old, new):
        if not hunks or span.old_start - hunks[-1][-1].old_stop > 2 * context:
            hunks.append([])
        hunks[-1].append(span)
    if hunks:
        yield f"--- {name}"
        yield f"+++ {name}"
    for spans in hunks:
        yield from _format_hunk(old, new, spans, context)


def _format_hunk(old: Sequence[str], new: Sequence[str], spans: list[LineSpan], context: int) -> Iterator[str]:
    first, last = spans[0], spans[-1]
    above = min(first.old_start, context)
    below = min(len(old) - last.old_stop, context)
    old_start, old_stop = first.old_start - above, last.old_stop + below
    new_start, new_stop = first.new_start - above, last.new_stop + below
    yield f"@@ -{old_start + 1},{old_stop - old_start} +{new_start + 1},{new_stop - new_start} @@"
    shown = old_start
    for span in spans:
        yield from (f" {line}" for line in old[shown : span.old_start])
        yield from (f"-{line}" for line in old[span.old_start : span.old_stop])
        yield from (f"+{line}" for line in new[span.new_start : span.new_stop])
        shown = span.old_stop
    yield from (f" {line}" for line in old[shown:old_stop])


def common_prefix_length(first: Lines, second: Lines) -> int:
    """Count the items at the start of two sequences that are equal."""
    shorter = min(len(first), len(second))
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def common_ends(first: Lines, second: Lines) -> tuple[int, int]:
    """Count the equal items at the start of two sequences, and then those at the end of what remains."""
    head = common_prefix_length(first, second)
    return head, common_prefix_length(first[head:][::-1], second[head:][::-1])


def _matches(old: Lines, new: Lines) -> Iterator[Match]:
    """Pair equal lines as difflib does, around the longest match first, for as long as the budget of steps lasts."""
    if not (old and new):
        return
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    # A search visits, for each old line, every place where the new text has it.
    occurrences = Counter(new)
    steps_before = [0, *itertools.accumulate(occurrences[line] + 1 for line in old)]
    budget = min(_MAX_STEPS, _STEPS_PER_LINE * min(len(old), len(new))) + len(old) + len(new)
    pending = [LineSpan(0, len(old), 0, len(new))]
    while pending:
        span = pending.pop()
        if span.old_start == span.old_stop or span.new_start == span.new_stop:
            continue
        steps = steps_before[span.old_stop] - steps_before[span.old_start]
        if steps > budget:
            yield from _patience_matches(old, new, span)
            continue
        budget -= steps
        i, j, size = matcher.find_longest_match(*span)
        if size:
            yield from zip(range(i, i + size), range(j, j + size), strict=True)
            pending.append(LineSpan(span.old_start, i, span.new_start, j))
            pending.append(LineSpan(i + size, span.old_stop, j + size, span.new_stop))


def _patience_matches(old: Lines, new: Lines, span: LineSpan) -> Iterator[Match]:
    """Pair the longest ordered series of lines that each side has once, and then the lines between them greedily."""
    old_start, old_stop, new_start, new_stop = span
    old_counts = Counter(old[old_start:old_stop])
    new_counts = Counter(new[new_start:new_stop])
    unique_new = {new[j]: j for j in range(new_start, new_stop) if new_counts[new[j]] == 1}
    unique_old = (i for i in range(old_start, old_stop) if old_counts[old[i]] == 1)
    for i, j in _longest_increasing([(i, unique_new[old[i]]) for i in unique_old if old[i] in unique_new]):
        yield from _greedy_matches(old, new, LineSpan(old_start, i, new_start, j))
        yield i, j
        old_start, new_start = i + 1, j + 1
    yield from _greedy_matches(old, new, LineSpan(old_start, old_stop, new_start, new_stop))


def _longest_increasing(matches: list[Match]) -> list[Match]:
    """Return the longest subsequence of the matches in which the new lines are in order too."""
    ends: list[int] = []  # For each length, the match with the lowest new line that ends a series of that length.
    previous = []
    for index, (_, new_line) in enumerate(matches):
        length = bisect.bisect(ends, new_line, key=lambda end: matches[end][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    series = []
    index = ends[-1] if ends else -1
    while index >= 0:
        series.append(matches[index])
        index = previous[index]
    return series[::-1]


def _greedy_matches(old: Lines, new: Lines, span: LineSpan) -> Iterator[Match]:
    """Pair lines in order, going on after each difference from the nearest line that both sides have."""
    while match := _nearest_match(old, new, span):
        yield match
        span = LineSpan(match[0] + 1, span.old_stop, match[1] + 1, span.new_stop)


def _nearest_match(old: Lines, new: Lines, span: LineSpan) -> Match | None:
    old_start, old_stop, new_start, new_stop = span
    if old_start >= old_stop or new_start >= new_stop:
        return None
    seen_old: dict[Hashable, int] = {}
    seen_new: dict[Hashable, int] = {}
    for step in range(max(old_stop - old_start, new_stop - new_start)):
        old_line = old[min(old_start + step, old_stop - 1)]
        new_line = new[min(new_start + step, new_stop - 1)]
        seen_old.setdefault(old_line, old_start + step)
        seen_new.setdefault(new_line, new_start + step)
        for line in (old_line, new_line):
            if line in seen_old and line in seen_new:
                return seen_old[line], seen_new[line]
    return None
