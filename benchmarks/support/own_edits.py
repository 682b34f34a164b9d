"""A patch as edits that hold none of the project's text: what it keeps or moves is named only by its place."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

Span = Sequence[int]
"""The offsets of the first character and of the one after the last."""
Piece = str | Span
"""New text, or a span of the old."""

_WORD = re.compile(r"\w+|[ \t]+|.", re.S)
_FEWEST_COPIED = 24


def apply_edits(old: str, pieces: Sequence[Piece]) -> str:
    """Put a file together from new text and spans of its old text."""
    return "".join(piece if isinstance(piece, str) else old[piece[0] : piece[1]] for piece in pieces)


def edits_between(old: str, new: str) -> list[Piece]:
    """Describe `new` by its own text and by spans of `old`, which stand for all the longer runs that the two share."""
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    starts = [0, *itertools.accumulate(map(len, old_lines))]
    pieces: list[Piece] = []
    for tag, first, last, new_first, new_last in difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        if tag == "equal":
            pieces.append([starts[first], starts[last]])
        else:
            pieces += _without_copies(old, "".join(new_lines[new_first:new_last]))
    return pieces


def _without_copies(old: str, text: str) -> Iterator[Piece]:
    words, own, index = _WORD.findall(text), "", 0
    while index < len(words):
        end = index
        while end < len(words) and "".join(words[index : end + 1]) in old:
            end += 1
        run = "".join(words[index:end])
        if len(run.strip()) >= _FEWEST_COPIED:
            yield from filter(None, [own])
            yield [old.index(run), old.index(run) + len(run)]
            own, index = "", end
        else:
            own, index = own + words[index], index + 1
    yield from filter(None, [own])
