"""The two forms that a model's answer takes: new text for a marked region, or search-and-replace blocks."""

import re
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from swe_flywheel.environments.code_roles import source_changes
from swe_flywheel.environments.layout import is_source
from swe_flywheel.environments.patches import hunks
from swe_flywheel.environments.syntax import definitions, encoding_of
from swe_flywheel.environments.trees import Changes, Tree, content
from swe_flywheel.infra.sandbox.protocol import File

BLOCK_FORM = "path/to/file.py\n<<<<<<< SEARCH\nlines to find, exactly\n=======\nlines to put there\n>>>>>>> REPLACE"
APPENDING = "With nothing to find, the lines go at the end of the file."
_MARKS = re.compile(r"^(?:<{7} SEARCH\n|={7}\n|>{7} REPLACE)", re.M)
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


def apply_blocks(start: Tree, reply: str) -> Changes:
    """A block whose text is not there exactly once changes nothing. An empty search adds to a file or makes one."""
    return try_blocks(start, reply)[0]


def try_blocks(start: Tree, reply: str) -> tuple[Changes, list[Block]]:
    """The changes, and the blocks that made none. One that only repeats an earlier one is not among those."""
    texts, applied, unapplied, scanned = dict[str, str](), set[Block](), list[Block](), 0
    originals = cache(lambda path: text_of(start[path].data) if path in start else None)
    for block in _blocks(reply.replace("\r\n", "\n"), start):
        path, search, replacement = block
        text = texts[path] if path in texts else originals(path)
        scanned += len(text or "")
        if scanned > _MOST_SCANNED:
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


def _blocks(reply: str, start: Tree) -> Iterator[Block]:
    """A block under no file's name is for the file of the one before it. One that never ends is no block."""
    marks, taken, path = _MARKS.finditer(reply), 0, ""
    while opening := next((mark for mark in marks if mark[0][0] == "<"), None):
        middle = next((mark for mark in marks if mark[0][0] == "="), None)
        if not (middle and (closing := next((mark for mark in marks if mark[0][0] == ">"), None))):
            return
        above = [line.strip() for line in reply[taken : opening.start()].split("\n")]
        name = next((line for line in reversed(above) if line and not line.startswith("```")), "")
        words = re.findall(r"[\w./-]+", name)  # As in `### path` or `File: path`.
        last = "".join(words[-1:])
        is_path = not path or (len(words) == 1 and last == name) or _NEW_PATH.fullmatch(last)
        path = next((word for word in (name, *words) if word in start), last if is_path else path)
        yield Block(path, reply[opening.end() : middle.start()], reply[middle.end() : closing.start()])
        taken = closing.end()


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
