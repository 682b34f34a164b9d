"""Matching the lines of two texts, in time that grows with their length. Pure."""

import bisect
import difflib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

Lines = Sequence[Hashable]
Span = tuple[int, int, int, int]
"""A start and a stop in the old lines, and in the new."""

_STEPS_PER_LINE, _MOST_STEPS = 2000, 4_000_000


def changed_spans(old: Lines, new: Lines) -> list[Span]:
    """Each run of lines that differ, from 0.

    The runs are difflib's, which reads well and which fingerprints depend on. Its time is cubic at worst, so it gets
    a budget of steps, and what is left after that is matched by a linear method.
    """
    head = equal_run(old, new)
    tail = equal_run(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    spans, i, j = list[Span](), 0, 0
    for at_old, at_new in [*sorted(_matches(old, new)), (len(old), len(new))]:
        if (at_old, at_new) != (i, j):
            spans.append((head + i, head + at_old, head + j, head + at_new))
        i, j = at_old + 1, at_new + 1
    return spans


def unified(old: Sequence[str], new: Sequence[str], name: str, context: int) -> Iterator[str]:
    """The lines of a diff to read."""
    groups: list[list[Span]] = []
    for span in changed_spans(old, new):
        if not groups or span[0] - groups[-1][-1][1] > 2 * context:
            groups.append([])
        groups[-1].append(span)
    yield from [f"--- {name}", f"+++ {name}"] if groups else []
    for group in groups:
        before, after = min(group[0][0], context), min(len(old) - group[-1][1], context)
        taken, first = group[0][0] - before, group[0][2] - before
        yield f"@@ -{taken + 1},{group[-1][1] + after - taken} +{first + 1},{group[-1][3] + after - first} @@"
        for a, b, c, d in group:
            parts = (" ", old[taken:a]), ("-", old[a:b]), ("+", new[c:d])
            yield from (mark + line for mark, lines in parts for line in lines)
            taken = b
        yield from (f" {line}" for line in old[taken : taken + after])


def equal_run(first: Lines, second: Lines) -> int:
    shorter = min(len(first), len(second))
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def _matches(old: Lines, new: Lines) -> Iterator[tuple[int, int]]:
    if not (old and new):
        return
    matcher, counts = difflib.SequenceMatcher(None, old, new, autojunk=False), Counter(new)
    # A search visits, for each old line, every place where the new text has it.
    costs = [0, *itertools.accumulate(counts[line] + 1 for line in old)]
    budget = min(_MOST_STEPS, _STEPS_PER_LINE * min(len(old), len(new))) + len(old) + len(new)
    due = [(0, len(old), 0, len(new))]
    while due:
        a, b, c, d = span = due.pop()
        if a == b or c == d:
            continue
        if costs[b] - costs[a] > budget:
            yield from _by_unique_lines(old, new, span)
            continue
        budget -= costs[b] - costs[a]
        i, j, size = matcher.find_longest_match(*span)
        yield from zip(range(i, i + size), range(j, j + size), strict=True)
        due += [(a, i, c, j), (i + size, b, j + size, d)] if size else []


def _by_unique_lines(old: Lines, new: Lines, span: Span) -> Iterator[tuple[int, int]]:
    """Patience diff: the longest ordered series of lines that each side has once, and then what lies between them."""
    a, b, c, d = span
    in_old, in_new = Counter(old[a:b]), Counter(new[c:d])
    places = {new[j]: j for j in range(c, d) if in_new[new[j]] == 1}
    pairs = [(i, places[old[i]]) for i in range(a, b) if in_old[old[i]] == 1 and old[i] in places]
    for i, j in _longest_rising(pairs):
        yield from _greedily(old, new, (a, i, c, j))
        yield i, j
        a, c = i + 1, j + 1
    yield from _greedily(old, new, (a, b, c, d))


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    ends, before = list[int](), list[int]()
    for index, (_, j) in enumerate(pairs):
        length = bisect.bisect(ends, j, key=lambda end: pairs[end][1])
        before.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    series, index = [], ends[-1] if ends else -1
    while index >= 0:
        series.append(pairs[index])
        index = before[index]
    return series[::-1]


def _greedily(old: Lines, new: Lines, span: Span) -> Iterator[tuple[int, int]]:
    """After each difference, go on from the nearest line that both sides have."""
    i, b, j, d = span
    while i < b and j < d:
        seen_old, seen_new = dict[Hashable, int](), dict[Hashable, int]()
        for step in range(max(b - i, d - j)):
            ahead = old[min(i + step, b - 1)], new[min(j + step, d - 1)]
            seen_old.setdefault(ahead[0], i + step)
            seen_new.setdefault(ahead[1], j + step)
            if shared := [line for line in ahead if line in seen_old and line in seen_new]:
                break
        else:
            return
        yield seen_old[shared[0]], seen_new[shared[0]]
        i, j = seen_old[shared[0]] + 1, seen_new[shared[0]] + 1
