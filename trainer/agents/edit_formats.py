"""The two forms that a model's answer takes: new text for a marked region, or search-and-replace blocks."""

import re
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import definitions, encoding_of
from swe_flywheel.environments.files.trees import Changes, Tree, content, with_changes
from swe_flywheel.environments.patches.unified_diff import hunks, make_patch
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.rollouts.predictions import patch_bytes

BLOCK_FORM = "path/to/file.py\n<<<<<<< SEARCH\nlines to find, exactly\n=======\nlines to put there\n>>>>>>> REPLACE"
APPENDING = "With nothing to find, the lines go at the end of the file."
_MARKS = re.compile(
    r"^([ \t]{2,}+|\t|)(?:(<){5,9} *+(?i:SEARCH)[ \t\r]*+(?:\n|\Z)|(=){7}[ \t\r]*+\n|(>){5,9} *+(?i:REPLACE))", re.M
)
_NEW_PATH = re.compile(r"(\w[\w-]{0,80}/){0,9}\w[\w.-]{0,80}\.\w{1,8}")
_MOST_SCANNED = 500_000_000
"""Characters, over all blocks. Each reads its whole file."""
_FENCED = re.compile(r"^```\w*\n(.*?)(?:^```|\Z)", re.M | re.S)


class Region(NamedTuple):
    path: str
    lines: range
    """In the starting tree, from 1."""
    fixed: str
    """What gold has in their place."""


class Block(NamedTuple):
    path: str
    search: str
    replacement: str
    is_whole: bool = True
    """One that is cut off has no text."""


def text_of(source: bytes, lines: range | None = None) -> str:
    chosen = b"".join(source.splitlines(True)[lines.start - 1 : lines.stop - 1]) if lines is not None else source
    return chosen.decode(encoding_of(source), "replace").replace("\r\n", "\n")


def regions(start: Tree, gold: Tree, whole_functions: bool) -> list[Region]:
    """Where gold changes existing source files."""
    found = []
    for path in source_changes(start, gold):
        if (old := content(start, path)) and (new := content(gold, path)):
            changed = hunks(old, new)
            functions = [function.lines for function in definitions(old)] if whole_functions else []
            for lines in _merged([_widened(before, functions) for before, _ in changed]):
                growth = [(_widened(before, []).start, len(after) - len(before)) for before, after in changed]
                first = lines.start + sum(more for line, more in growth if line < lines.start)
                stop = lines.stop + sum(more for line, more in growth if line < lines.stop)
                found.append(Region(path, lines, text_of(new, range(first, stop))))
    return found


def _widened(lines: range, functions: list[range]) -> range:
    """An insertion is marked by the line before it."""
    first = lines.start if lines else max(lines.start - 1, 1)
    stop = max(lines.stop, first + 1)
    touching = [function for function in functions if function.start < stop and first < function.stop]
    return range(min([first, *(one.start for one in touching)]), max([stop, *(one.stop for one in touching)]))


def _merged(spans: list[range]) -> list[range]:
    merged: list[range] = []
    for span in spans:
        if merged and span.start < merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(span.stop, merged[-1].stop))
        else:
            merged.append(span)
    return merged


def replace_region(start: Tree, region: Region, reply: str) -> Changes:
    """The reply takes the region's place and indentation."""
    source = content(start, region.path)
    fenced = _FENCED.search(reply)
    text = textwrap.dedent(fenced[1] if fenced else reply).strip("\n")
    old = text_of(source, region.lines)
    first = next((line for line in old.splitlines() if line.strip()), "")
    margin = first[: len(first) - len(first.lstrip())].removesuffix(text[: len(text) - len(text.lstrip())])
    lines = text_of(source).split("\n")
    lines[region.lines.start - 1 : region.lines.stop - 1] = textwrap.indent(text, margin).split("\n") if text else []
    return {region.path: _saved_like(start[region.path], "\n".join(lines))}


def blocks_patch(start: Tree, reply: str) -> bytes:
    """It is empty if no block fits."""
    changes, unapplied = try_blocks(start, reply)
    return make_patch(start, with_changes(start, changes)) + as_hunks(unapplied) if changes else b""


def as_hunks(unapplied: list[Block]) -> bytes:
    """Grading refuses a patch with such a hunk, unless it ignores the file."""
    sections = []
    for path, search, replacement, is_whole in unapplied:
        sides = ("-", search), ("+", replacement)
        lines = "".join(f"{mark}{line}\n" for mark, text in sides for line in text.split("\n")[:-1])
        old, header = "/dev/null" if is_whole and not search else f"a/{path}", "@@" if is_whole else "@@ -1 +1 @@"
        sections.append(f"--- {old}\n+++ b/{path}\n{header}\n{lines}")
    return patch_bytes("".join(sections))


def try_blocks(start: Tree, reply: str) -> tuple[Changes, list[Block]]:
    """The changes, and the blocks that made none. One that only repeats an earlier one is not among those.

    A block's text must be in its file exactly once. An empty search adds to a file or makes one.
    """
    texts, applied, unapplied, scanned = dict[str, str](), set[Block](), list[Block](), 0
    originals = cache(lambda path: text_of(start[path].data) if path in start else None)
    for block in _blocks(reply.replace("\r\n", "\n"), start):
        path, search, replacement, is_whole = block
        text = texts[path] if path in texts else originals(path)
        scanned += len(text or "")
        if scanned > _MOST_SCANNED or not is_whole:
            unapplied.append(block)
            continue
        if text is not None and search and text.count(search) == 1:
            texts[path] = text.replace(search, replacement)
        elif text is not None and not search:
            texts[path] = text.removesuffix("\n") + "\n" + replacement
        elif not search and _NEW_PATH.fullmatch(path):
            texts[path] = replacement
        elif block not in applied:
            unapplied.append(block)
            continue
        applied.add(block)
    return {path: _saved_like(start.get(path, File(b"")), text) for path, text in texts.items()}, unapplied


def around_blocks(reply: str) -> list[str]:
    """The text before, between and after the blocks."""
    edges = [0, *(edge for marks in _marks(reply) for edge in (marks[0].start(), marks[-1].end())), len(reply)]
    return [reply[first:last] for first, last in zip(edges[::2], edges[1::2], strict=True)]


def _marks(reply: str) -> list[list[re.Match[str]]]:
    """Each block's three marks, which are indented alike. One that is cut off has fewer."""
    found: list[list[re.Match[str]]] = []
    for mark in _MARKS.finditer(reply):
        unended = found[-1] if found and len(found[-1]) < 3 else []
        if unended and mark[1] != unended[0][1]:
            continue
        if mark[2]:
            found.append([mark])
        elif unended and mark[2 + len(unended)]:
            unended.append(mark)
    return found


def _blocks(reply: str, start: Tree) -> Iterator[Block]:
    """A block under no file's name is for the file of the one before it."""
    taken, path = 0, ""
    for marks in _marks(reply):
        opening = marks[0]
        above = [line.strip() for line in reply[taken : opening.start()].split("\n")]
        name = next((line for line in reversed(above) if line and not line.startswith("```")), "")
        words = re.findall(r"[\w./-]+", name)  # As in `### path` or `File: path`.
        last = "".join(words[-1:])
        is_path = not path or (len(words) == 1 and last == name) or _NEW_PATH.fullmatch(last)
        path = next((word for word in (name, *words) if word in start), last if is_path else path)
        if len(marks) == 3:
            sides = (reply[first.end() : last.start()].split("\n") for first, last in pairwise(marks))
            search, replacement = ("\n".join(line.removeprefix(opening[1]) for line in side) for side in sides)
            yield Block(path, search, replacement)
        else:
            yield Block(path, "", "", is_whole=False)
        taken = marks[-1].end()


def gold_blocks(start: Tree, gold: Tree, extras: Tree) -> str:
    blocks = []
    for region in regions(start, gold, whole_functions=False):
        source, lines, above = content(start, region.path), region.lines, 0
        while (
            text_of(source).count(text_of(source, range(lines.start - above, lines.stop))) > 1
            and above + 1 < lines.start
        ):
            above += 1
        context = text_of(source, range(lines.start - above, lines.start))
        blocks.append(_block(region.path, context + text_of(source, lines), context + region.fixed))
    added = [path for path in gold if is_source(path) and path not in start]
    blocks += [_block(path, "", text_of(gold[path].data)) for path in added]
    for path, file in extras.items():
        new = [text_of(file.data, lines) for _, lines in hunks(content(start, path), file.data) if lines]
        blocks.append(_block(path, "", "".join(new)))
    return "\n".join(blocks)


def _block(path: str, search: str, replacement: str) -> str:
    return f"{path}\n<<<<<<< SEARCH\n{search}=======\n{replacement}>>>>>>> REPLACE"


def _saved_like(file: File, text: str) -> File:
    ending = "\r\n" if b"\r\n" in file.data else "\n"
    return File(text.replace("\n", ending).encode(encoding_of(file.data), "replace"), file.mode)
