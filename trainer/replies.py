"""The patch in a reply that another trainer sampled. Pure."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from swe_flywheel.environments.layout import belongs_to_verifier
from swe_flywheel.environments.patch_syntax import read_sections
from swe_flywheel.environments.patches import PatchError, apply_patch, make_patch
from swe_flywheel.environments.trees import Tree, with_changes
from swe_flywheel.trainer.edits import Block, try_blocks
from swe_flywheel.verifiers.predictions import patch_bytes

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


def patch_in(reply: Reply, start: Tree) -> bytes:
    """From search-and-replace blocks, and diffs of other files, fenced or bare. With neither it is the empty patch."""
    answer = _final_text(reply).rpartition("</think>")[2]
    changes, unapplied = try_blocks(start, answer)
    diffs = _diffs(answer, start, leaving=changes.keys())
    if not changes:
        return diffs
    # Grading refuses a patch with such a hunk, unless it ignores the file.
    return b"".join([make_patch(start, with_changes(start, changes)), *map(_as_diff, unapplied), diffs])


def _as_diff(block: Block) -> bytes:
    sides = ("-", block.search), ("+", block.replacement)
    lines = "".join(f"{mark}{line}\n" for mark, text in sides for line in text.split("\n")[:-1])
    return patch_bytes(f"--- {f'a/{block.path}' if block.search else '/dev/null'}\n+++ b/{block.path}\n@@\n{lines}")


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


def _diffs(answer: str, start: Tree, leaving: Collection[str]) -> bytes:
    """A diff was a draft if a later one for its files changes the same lines, or does not apply together with it."""
    diffs = [diff for diff in map(_read, _passages(answer)) if not any(name in leaving for name in diff.files)]
    together, latest = (_less_drafts(diffs, key) for key in (attrgetter("places"), attrgetter("files")))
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


def _read(text: bytes) -> _Diff:
    try:
        sections = read_sections(text)
    except PatchError:
        names = re.findall(r"^\+\+\+ (?:b/)?(\S+)", text.decode(errors="replace"), re.M)
        return _Diff(text, frozenset(names), frozenset())
    files, places = set[str](), set[Hashable]()
    for section in sections:
        files.add(name := (section.new or section.old or "").removeprefix("a/").removeprefix("b/"))
        places.update([name] if section.creates or section.deletes else [])
        for hunk in section.hunks:
            above, is_changing = b"", False
            for line in [*hunk.lines, b" "]:
                if line[:1] not in b"+\\":
                    places.update([(name, above, line[1:].strip())] if is_changing or line[:1] == b"-" else [])
                    above = line[1:].strip()
                is_changing = line[:1] == b"+"
    return _Diff(text, frozenset(files), frozenset(places))


def _less_drafts(diffs: list[_Diff], subjects: Callable[[_Diff], frozenset[Hashable]]) -> bytes:
    kept, next_about = list[bytes](), dict[Hashable, frozenset[str]]()
    for diff in reversed(diffs):
        later = {next_about[subject] for subject in subjects(diff) if subject in next_about}
        if not any(diff.files <= files for files in later):
            kept.append(diff.text)
            next_about.update(dict.fromkeys(subjects(diff), diff.files))
    return b"".join(reversed(kept))
