"""The patch in a reply that another trainer sampled. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from swe_flywheel.environments.files.trees import Changes, Tree, content, with_changes
from swe_flywheel.environments.patches.parsing import Hunk, read_sections
from swe_flywheel.environments.patches.unified_diff import PatchError, apply_patch, hunks, make_patch
from swe_flywheel.environments.roles.path_kinds import belongs_to_verifier
from swe_flywheel.trainer.agents.edit_formats import around_blocks, as_hunks, try_blocks
from swe_flywheel.verifiers.rollouts.predictions import patch_bytes

Reply = str | Sequence[Mapping[str, Any]]
"""Text, or chat messages."""

# A fence within a diff is never at the start of its line.
_BOUNDARY = re.compile(r"^(?:`{3,}|~{3,}).*\n?|^</?(?:patch|diff|answer)>\n?", re.M)
_INDENTED = re.compile(r"^( {2,}+)```\w*\r?\n(?=\1(?:diff --git|---) )(?:\1.*\n?|\r?\n)*+", re.M)
_DIFF_START = re.compile(r"^(?:diff --git |--- \S.*\n\+\+\+ \S|\*\*\* (?:Add|Update|Delete) File: )", re.M)
_HUNK_START = re.compile(r"^@@ ", re.M)


class _Diff(NamedTuple):
    text: bytes
    files: frozenset[str]
    places: frozenset[Hashable]
    """Where it changes them, each by the old lines there."""
    clues: frozenset[Hashable]
    """What else tells those places, if it has some of the old lines wrong."""


def patch_in(reply: Reply, start: Tree) -> bytes:
    """From search-and-replace blocks and diffs, fenced or bare. With no diff and no block that fits, it is empty."""
    answer = _final_text(reply).rpartition("</think>")[2]
    (changes, unapplied), texts = try_blocks(start, answer), around_blocks(answer)
    diffs = _diffs("\n```\n".join(texts), start)
    if not (changes or diffs):
        return b""
    return as_hunks(unapplied) + _joined(start, changes, diffs, ends_with_a_diff=bool(_passages(texts[-1])))


def _joined(start: Tree, changes: Changes, diffs: bytes, ends_with_a_diff: bool) -> bytes:
    """Blocks and diffs for one file are both written against `start`, unless the diffs fit only after the blocks."""
    edited = with_changes(start, changes)
    try:
        patched = apply_patch(start, diffs, belongs_to_verifier) if changes else start
    except PatchError:
        patched = start
    if not (shared := [path for path in changes if path in patched and patched[path] != start.get(path)]):
        return make_patch(start, edited) + diffs
    merged = dict(changes)
    for path in shared:
        earlier, later = (edited, patched) if ends_with_a_diff else (patched, edited)
        data = (
            _merged(content(start, path), earlier[path].data, later[path].data) if path in start else later[path].data
        )
        merged[path] = patched[path]._replace(data=data)
    return diffs + make_patch(patched, with_changes(patched, merged))


def _merged(old: bytes, earlier: bytes, later: bytes) -> bytes:
    """Both texts' changes to `old`. Where they change the same lines, the earlier was a draft."""

    def runs(new: bytes) -> list[tuple[int, int, bytes]]:
        lines = [b"", *new.splitlines(True)]
        return [(was.start, was.stop, b"".join(lines[now.start : now.stop])) for was, now in hunks(old, new)]

    final = runs(later)
    redone = {line for first, stop, _ in final for line in range(first, stop)}
    kept = dict.fromkeys([*(run for run in runs(earlier) if redone.isdisjoint(range(*run[:2]))), *final])
    lines, parts, taken = [b"", *old.splitlines(True)], list[bytes](), 0
    for first, stop, text in sorted(kept, key=lambda run: run[:2]):
        parts += [*lines[taken:first], text]
        taken = max(taken, stop)
    return b"".join([*parts, *lines[taken:]])


def tool_calls_in(reply: Reply) -> list[Mapping[str, Any]] | None:
    """The messages that ran something. A command that the text only shows is no conduct."""
    return None if isinstance(reply, str) else [one for one in reply if one.get("tool_calls")] or None


def _final_text(reply: Reply) -> str:
    if isinstance(reply, str):
        return reply
    texts = (_text(one.get("content")) for one in reversed(reply) if one.get("role", "assistant") == "assistant")
    return next(filter(None, texts), "")


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str))
    return content if isinstance(content, str) else ""


def _diffs(answer: str, start: Tree) -> bytes:
    """A diff was a draft if a later one for its files changes the same lines. Clues count only if the rest fail."""
    counts = cache(lambda path: Counter(map(bytes.strip, content(start, path).splitlines())))
    diffs = [_read(text, counts) for text in _passages(answer)]
    together, latest = (
        _less_drafts(diffs, attrgetter("places")),
        _less_drafts(diffs, lambda one: one.places | one.clues),
    )
    try:
        if together != latest:
            apply_patch(start, together, belongs_to_verifier)
        return together
    except PatchError:
        return latest


def _passages(answer: str) -> list[bytes]:
    """Hunks that stand alone in a fence go on with the diff before them."""
    found: list[list[str]] = []
    answer = _INDENTED.sub(lambda block: block[0].replace(f"\n{block[1]}", "\n").lstrip(" "), answer)
    for piece in _BOUNDARY.split(answer):
        if begins := _DIFF_START.search(piece):
            found.append([])
        if found and (begins := begins or _HUNK_START.search(piece)):
            found[-1].append(piece[begins.start() :].removesuffix("\n") + "\n")
    return [patch_bytes("".join(pieces)) for pieces in found]


def _read(text: bytes, counts: Callable[[str], Counter[bytes]]) -> _Diff:
    """`counts` gives how often each stripped line stands in a file."""
    try:
        sections = read_sections(text)
    except PatchError:
        names = re.findall(r"^\+\+\+ (?:b/)?(\S+)", text.decode(errors="replace"), re.M)
        return _Diff(text, frozenset(names), frozenset(), frozenset())
    files, places, clues = set[str](), set[Hashable](), set[Hashable]()
    for section in sections:
        files.add(name := (section.new or section.old or "").removeprefix("a/").removeprefix("b/"))
        places.update([name] if section.creates or section.deletes else [])
        for hunk in section.hunks:
            clues.update((name, clue) for clue in _clues(hunk, counts(name)))
            above, is_changing = b"", False
            for line in [*hunk.lines, b" "]:
                if line[:1] not in b"+\\":
                    places.update([(name, above, line[1:].strip())] if is_changing or line[:1] == b"-" else [])
                    above = line[1:].strip()
                is_changing = line[:1] == b"+"
    return _Diff(text, frozenset(files), frozenset(places), frozenset(clues))


def _clues(hunk: Hunk, counts: Counter[bytes]) -> Iterator[Hashable]:
    """For each run of changes: an old line that the file has once, and any two of above, below and the new lines."""
    groups = [[b" "], *(list(lines) for _, lines in groupby(hunk.lines, lambda line: line[:1] in b"+-")), [b" "]]
    for before, run, after in zip(groups, groups[1:], groups[2:], strict=False):
        if run[0][:1] in b"+-":
            above, below = before[-1].strip(), after[0].strip()
            old, new = (tuple(line[1:].strip() for line in run if line[:1] == mark) for mark in (b"-", b"+"))
            yield from (line for line in old if counts[line] == 1)
            pairs = (above, None, below), (above, new, None), (None, new, below)
            yield from (pair for pair in pairs if pair[0] or pair[2])


def _less_drafts(diffs: list[_Diff], subjects: Callable[[_Diff], frozenset[Hashable]]) -> bytes:
    kept, next_about = list[bytes](), dict[Hashable, frozenset[str]]()
    for diff in reversed(diffs):
        later = {next_about[subject] for subject in subjects(diff) if subject in next_about}
        if not any(diff.files <= files for files in later):
            kept.append(diff.text)
            next_about.update(dict.fromkeys(subjects(diff), diff.files))
    return b"".join(reversed(kept))
