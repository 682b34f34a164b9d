"""Extracting a patch from a reply that another trainer sampled.

The reply may mix search-and-replace blocks with diffs, fenced or bare, and may correct itself. Every edit is kept,
unless a later one redoes it. An edit that does not apply stays in the patch, so that grading refuses the whole reply.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier
from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.patches.parsing import Hunk, PatchError, read_sections
from swe_flywheel.environments.patches.unified_diff import apply_patch, changed_line_ranges, make_patch
from swe_flywheel.trainer.agents.edit_formats import apply_blocks, failing_hunks, text_around_blocks
from swe_flywheel.verifiers.rollouts.predictions import patch_bytes

ForeignMessage = Mapping[str, Any]
"""A chat message in another trainer's form. Any key may be missing or of another type."""
Reply = str | Sequence[ForeignMessage]

# Every line of a diff starts with a mark, so a fence that is part of a diff does not match.
_FENCE_OR_TAG = re.compile(r"^(?:`{3,}|~{3,}).*\n?|^</?(?:patch|diff|answer)>\n?", re.M)
_INDENTED_DIFF = re.compile(r"^( {2,}+)```\w*\r?\n(?=\1(?:diff --git|---) )(?:\1.*\n?|\r?\n)*+", re.M)
_DIFF_START = re.compile(r"^(?:diff --git |--- \S.*\n\+\+\+ \S|\*\*\* (?:Add|Update|Delete) File: )", re.M)
_HUNK_START = re.compile(r"^@@ ", re.M)


class _ReplyDiff(NamedTuple):
    """One of a reply's diffs, with keys that tell whether another diff changes the same lines."""

    text: bytes
    files: frozenset[str]
    places: frozenset[Hashable]
    """A key for each place that it changes, made of the old lines there."""
    clues: frozenset[Hashable]
    """Looser keys for the same places, which still match if the diff has some of the old lines wrong."""


class _ReplyEdit(NamedTuple):
    """The replacement of the lines from `first` up to `stop`, numbered from 1."""

    first: int
    stop: int
    text: bytes


def extract_patch(reply: Reply, start: Tree) -> bytes:
    """Extract the patch from a reply's blocks and diffs. It is empty if there is no diff and no block applies."""
    answer = _final_text(reply).rpartition("</think>")[2]
    changes, failed_blocks = apply_blocks(start, answer)
    texts = text_around_blocks(answer)
    diffs = _final_diffs("\n```\n".join(texts), start)  # A block ends the diff before it, as a fence does.
    if not (changes or diffs):
        return b""
    return failing_hunks(failed_blocks) + _combine(start, changes, diffs, diff_is_last=bool(_find_diffs(texts[-1])))


def messages_with_tool_calls(reply: Reply) -> list[ForeignMessage] | None:
    """Return the messages that called a tool, or None if none did. A command that is only quoted does not count."""
    if isinstance(reply, str):
        return None
    return [message for message in reply if message.get("tool_calls")] or None


def _final_text(reply: Reply) -> str:
    """Return the last text that the assistant wrote."""
    if isinstance(reply, str):
        return reply
    for message in reversed(reply):
        if message.get("role", "assistant") == "assistant" and (text := _text_of_content(message.get("content"))):
            return text
    return ""


def _text_of_content(parts: object) -> str:
    """Return the text in a message's content, which is a string or a list of parts."""
    if isinstance(parts, list):
        return "".join(part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str))
    return parts if isinstance(parts, str) else ""


def _combine(start: Tree, block_changes: Changes, diffs: bytes, diff_is_last: bool) -> bytes:
    """Make one patch of the blocks' changes and the diffs.

    Both are taken to be written against `start`, and are merged where they share a file. If the diffs do not apply
    to `start`, they are taken to follow the blocks.
    """
    after_blocks = with_changes(start, block_changes)
    try:
        after_diffs = apply_patch(start, diffs, belongs_to_verifier) if block_changes else start
    except PatchError:
        after_diffs = start
    shared = [path for path in block_changes if path in after_diffs and after_diffs[path] != start.get(path)]
    if not shared:
        return make_patch(start, after_blocks) + diffs
    earlier, later = (after_blocks, after_diffs) if diff_is_last else (after_diffs, after_blocks)
    merged = dict(block_changes)
    for path in shared:
        data = later[path].data
        if path in start:
            data = _merge_versions(content(start, path), earlier[path].data, data)
        merged[path] = after_diffs[path]._replace(data=data)
    return diffs + make_patch(after_diffs, with_changes(after_diffs, merged))


def _merge_versions(old: bytes, earlier: bytes, later: bytes) -> bytes:
    """Apply both versions' changes to `old`. Where they change the same lines, the later one wins."""
    later_edits = _line_edits(old, later)
    redone = {line for edit in later_edits for line in range(edit.first, edit.stop)}
    earlier_edits = [edit for edit in _line_edits(old, earlier) if redone.isdisjoint(range(edit.first, edit.stop))]
    edits = dict.fromkeys(earlier_edits + later_edits)
    lines = [b"", *old.splitlines(True)]
    parts: list[bytes] = []
    position = 0
    for edit in sorted(edits, key=lambda edit: (edit.first, edit.stop)):
        parts += [*lines[position : edit.first], edit.text]
        position = max(position, edit.stop)
    return b"".join(parts + lines[position:])


def _line_edits(old: bytes, new: bytes) -> list[_ReplyEdit]:
    lines = [b"", *new.splitlines(True)]
    return [
        _ReplyEdit(before.start, before.stop, b"".join(lines[after.start : after.stop]))
        for before, after in changed_line_ranges(old, new)
    ]


def _final_diffs(answer: str, start: Tree) -> bytes:
    """Join a text's diffs, leaving out those that a later one redoes.

    Diffs are matched by their exact places first. The looser clues are used only if that result does not apply.
    """

    @cache
    def line_counts(path: str) -> Counter[bytes]:
        return Counter(line.strip() for line in content(start, path).splitlines())

    diffs = [_index_diff(text, line_counts) for text in _find_diffs(answer)]
    by_places = _drop_redone(diffs, lambda diff: diff.places)
    by_clues = _drop_redone(diffs, lambda diff: diff.places | diff.clues)
    if by_places != by_clues:
        try:
            apply_patch(start, by_places, belongs_to_verifier)
        except PatchError:
            return by_clues
    return by_places


def _find_diffs(answer: str) -> list[bytes]:
    """Find the diffs in a text. Hunks that stand alone in a fence continue the diff before them."""
    answer = _INDENTED_DIFF.sub(lambda block: block[0].replace(f"\n{block[1]}", "\n").lstrip(" "), answer)
    diffs: list[list[str]] = []
    for piece in _FENCE_OR_TAG.split(answer):
        beginning = _DIFF_START.search(piece)
        if beginning:
            diffs.append([])
        elif diffs:
            beginning = _HUNK_START.search(piece)
        if beginning:
            diffs[-1].append(piece[beginning.start() :].removesuffix("\n") + "\n")
    return [patch_bytes("".join(pieces)) for pieces in diffs]


def _index_diff(text: bytes, line_counts: Callable[[str], Counter[bytes]]) -> _ReplyDiff:
    """Work out which files and places a diff changes. `line_counts` counts each stripped line of a file."""
    try:
        sections = read_sections(text)
    except PatchError:
        names = re.findall(r"^\+\+\+ (?:b/)?(\S+)", text.decode(errors="replace"), re.M)
        return _ReplyDiff(text, frozenset(names), frozenset(), frozenset())
    files: set[str] = set()
    places: set[Hashable] = set()
    clues: set[Hashable] = set()
    for section in sections:
        path = (section.new or section.old or "").removeprefix("a/").removeprefix("b/")
        files.add(path)
        if section.creates or section.deletes:
            places.add(path)
        for hunk in section.hunks:
            places.update((path, place) for place in _places(hunk))
            clues.update((path, clue) for clue in _clues(hunk, line_counts(path)))
    return _ReplyDiff(text, frozenset(files), frozenset(places), frozenset(clues))


def _places(hunk: Hunk) -> Iterator[tuple[bytes, bytes]]:
    """Yield each old line that a hunk removes or inserts lines before, paired with the old line above it."""
    above = b""
    follows_insertion = False
    for line in [*hunk.lines, b" "]:
        mark, text = line[:1], line[1:].strip()
        if mark not in b"+\\":
            if follows_insertion or mark == b"-":
                yield above, text
            above = text
        follows_insertion = mark == b"+"


def _clues(hunk: Hunk, line_counts: Counter[bytes]) -> Iterator[Hashable]:
    """Yield loose keys for each run of changed lines in a hunk.

    They are each removed line that is unique in the file, and any two of: the line above, the new lines, and the
    line below.
    """
    runs = [list(lines) for _, lines in groupby(hunk.lines, lambda line: line[:1] in b"+-")]
    runs = [[b" "], *runs, [b" "]]
    for before, run, after in zip(runs, runs[1:], runs[2:], strict=False):
        if run[0][:1] not in b"+-":
            continue
        above, below = before[-1].strip(), after[0].strip()
        removed = [line[1:].strip() for line in run if line[:1] == b"-"]
        added = tuple(line[1:].strip() for line in run if line[:1] == b"+")
        yield from (line for line in removed if line_counts[line] == 1)
        if above or below:
            yield above, None, below
        if above:
            yield above, added, None
        if below:
            yield None, added, below


def _drop_redone(diffs: list[_ReplyDiff], keys_of: Callable[[_ReplyDiff], frozenset[Hashable]]) -> bytes:
    """Join diffs, leaving out each that shares a key with a later diff which covers all of its files."""
    kept = []
    files_of_later_diff: dict[Hashable, frozenset[str]] = {}
    for diff in reversed(diffs):
        keys = keys_of(diff)
        later = {files_of_later_diff[key] for key in keys if key in files_of_later_diff}
        if not any(diff.files <= files for files in later):
            kept.append(diff.text)
            files_of_later_diff.update(dict.fromkeys(keys, diff.files))
    return b"".join(reversed(kept))
