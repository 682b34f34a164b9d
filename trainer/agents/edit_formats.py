"""The two forms in which a model writes an edit: new text for a marked region, or search-and-replace blocks."""

import re
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import definitions, encoding_of
from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges, make_patch
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.rollouts.predictions import patch_bytes

BLOCK_FORM = "path/to/file.py\n<<<<<<< SEARCH\nlines to find, exactly\n=======\nlines to put there\n>>>>>>> REPLACE"
APPEND_INSTRUCTION = "With nothing to find, the lines go at the end of the file."
_MARKER = re.compile(
    r"^(?P<indent>[ \t]{2,}+|\t|)(?:"
    r"(?P<search><){5,9} *+(?i:SEARCH)[ \t\r]*+(?:\n|\Z)"
    r"|(?P<divider>=){7}[ \t\r]*+\n"
    r"|(?P<replace>>){5,9} *+(?i:REPLACE))",
    re.M,
)
_MARKER_ORDER = ("search", "divider", "replace")
_PLAUSIBLE_PATH = re.compile(r"(\w[\w-]{0,80}/){0,9}\w[\w.-]{0,80}\.\w{1,8}")
_MOST_SCANNED_CHARACTERS = 500_000_000
"""Each block searches its whole file, so this bounds the time that a reply with very many blocks can take."""
_FENCED = re.compile(r"^```\w*\n(.*?)(?:^```|\Z)", re.M | re.S)


class Region(NamedTuple):
    """Lines of the starting tree that gold changes."""

    path: str
    lines: range
    """Numbered from 1."""
    fixed: str
    """The text that gold has in their place."""


class EditBlock(NamedTuple):
    """One search-and-replace block of a reply."""

    path: str
    search: str
    replacement: str
    is_complete: bool = True
    """False if it was cut off. Both texts are then empty."""


def decode_lines(source: bytes, lines: range | None = None) -> str:
    """Return a file's text, or just these lines of it (numbered from 1), with Unix line endings."""
    chosen = source if lines is None else b"".join(source.splitlines(True)[lines.start - 1 : lines.stop - 1])
    return chosen.decode(encoding_of(source), "replace").replace("\r\n", "\n")


def regions(start: Tree, gold: Tree, whole_functions: bool) -> list[Region]:
    """Return the regions in which gold changes existing source files, widened to whole functions if asked."""
    changed_regions = []
    for path in source_changes(start, gold):
        old, new = content(start, path), content(gold, path)
        if not (old and new):
            continue
        changed = changed_line_ranges(old, new)
        functions = [function.lines for function in definitions(old)] if whole_functions else []
        # Where each hunk starts, and by how many lines it moves what follows it.
        shifts = [(_widen(before, []).start, len(after) - len(before)) for before, after in changed]
        for lines in _merge_overlapping([_widen(before, functions) for before, _ in changed]):
            first = lines.start + sum(shift for line, shift in shifts if line < lines.start)
            stop = lines.stop + sum(shift for line, shift in shifts if line < lines.stop)
            changed_regions.append(Region(path, lines, decode_lines(new, range(first, stop))))
    return changed_regions


def _widen(lines: range, functions: list[range]) -> range:
    """Extend a hunk's lines over the functions that they touch. An insertion has none, so it takes the line above."""
    first = lines.start if lines else max(lines.start - 1, 1)
    stop = max(lines.stop, first + 1)
    touched = [function for function in functions if function.start < stop and first < function.stop]
    spans = [range(first, stop), *touched]
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def _merge_overlapping(spans: list[range]) -> list[range]:
    merged: list[range] = []
    for span in spans:
        if merged and span.start < merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(span.stop, merged[-1].stop))
        else:
            merged.append(span)
    return merged


def replace_region(start: Tree, region: Region, reply: str) -> Changes:
    """Put a reply, or the first fenced code in it, in place of a region, indented as the region was."""
    source = content(start, region.path)
    fenced = _FENCED.search(reply)
    text = textwrap.dedent(fenced[1] if fenced else reply).strip("\n")
    first_old_line = next((line for line in decode_lines(source, region.lines).splitlines() if line.strip()), "")
    margin = _leading_space(first_old_line).removesuffix(_leading_space(text))
    new_lines = textwrap.indent(text, margin).split("\n") if text else []
    lines = decode_lines(source).split("\n")
    lines[region.lines.start - 1 : region.lines.stop - 1] = new_lines
    return {region.path: _encode_like(start[region.path], "\n".join(lines))}


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def patch_from_blocks(start: Tree, reply: str) -> bytes:
    """Return the patch that a reply's blocks make. It is empty if no block applies."""
    changes, failed = apply_blocks(start, reply)
    if not changes:
        return b""
    return make_patch(start, with_changes(start, changes)) + failing_hunks(failed)


def failing_hunks(failed: list[EditBlock]) -> bytes:
    """Write blocks that did not apply as hunks that do not apply either.

    Grading then refuses the whole patch, unless they are for files whose changes it ignores.
    """
    sections = []
    for block in failed:
        removed = "".join(f"-{line}\n" for line in block.search.split("\n")[:-1])
        added = "".join(f"+{line}\n" for line in block.replacement.split("\n")[:-1])
        old_name = "/dev/null" if block.is_complete and not block.search else f"a/{block.path}"
        header = "@@" if block.is_complete else "@@ -1 +1 @@"
        sections.append(f"--- {old_name}\n+++ b/{block.path}\n{header}\n{removed}{added}")
    return patch_bytes("".join(sections))


def apply_blocks(start: Tree, reply: str) -> tuple[Changes, list[EditBlock]]:
    """Apply a reply's blocks in order, and return the changes and the blocks that failed.

    A block that fails only because it repeats an earlier one is not counted as failed.
    """

    @cache
    def original_text(path: str) -> str | None:
        return decode_lines(start[path].data) if path in start else None

    texts: dict[str, str] = {}
    applied: set[EditBlock] = set()
    failed = []
    scanned = 0
    for block in _parse_blocks(reply.replace("\r\n", "\n"), start):
        text = texts[block.path] if block.path in texts else original_text(block.path)
        scanned += len(text or "")
        if scanned > _MOST_SCANNED_CHARACTERS or not block.is_complete:
            failed.append(block)
        elif (edited := _apply_block(block, text)) is not None:
            texts[block.path] = edited
            applied.add(block)
        elif block not in applied:
            failed.append(block)
    return {path: _encode_like(start.get(path, File(b"")), text) for path, text in texts.items()}, failed


def _apply_block(block: EditBlock, text: str | None) -> str | None:
    """Return a file's text after a block, or None if the block does not apply. `text` is None for a missing file.

    The search text must occur exactly once. An empty one appends to the file, or creates it.
    """
    if text is None:
        return block.replacement if not block.search and _PLAUSIBLE_PATH.fullmatch(block.path) else None
    if not block.search:
        return text.removesuffix("\n") + "\n" + block.replacement
    return text.replace(block.search, block.replacement) if text.count(block.search) == 1 else None


def text_around_blocks(reply: str) -> list[str]:
    """Return the text before, between and after a reply's blocks."""
    texts = []
    position = 0
    for markers in _find_markers(reply):
        texts.append(reply[position : markers[0].start()])
        position = markers[-1].end()
    return [*texts, reply[position:]]


def _find_markers(reply: str) -> list[list[re.Match[str]]]:
    """Find each block's three marker lines, which must be indented alike. A block that was cut off has fewer."""
    blocks: list[list[re.Match[str]]] = []
    for marker in _MARKER.finditer(reply):
        open_block = blocks[-1] if blocks and len(blocks[-1]) < len(_MARKER_ORDER) else []
        if open_block and marker["indent"] != open_block[0]["indent"]:
            continue
        if marker["search"]:
            blocks.append([marker])
        elif open_block and marker[_MARKER_ORDER[len(open_block)]]:
            open_block.append(marker)
    return blocks


def _parse_blocks(reply: str, start: Tree) -> Iterator[EditBlock]:
    position = 0
    path = ""
    for markers in _find_markers(reply):
        path = _path_above(reply[position : markers[0].start()], path, start)
        position = markers[-1].end()
        if len(markers) < len(_MARKER_ORDER):
            yield EditBlock(path, "", "", is_complete=False)
            continue
        opening, divider, closing = markers
        search = _unindent(reply[opening.end() : divider.start()], opening["indent"])
        replacement = _unindent(reply[divider.end() : closing.start()], opening["indent"])
        yield EditBlock(path, search, replacement)


def _path_above(text: str, previous_path: str, start: Tree) -> str:
    """Return the file that the last line of the text above a block names, or else the previous block's file."""
    lines = [line.strip() for line in text.split("\n")]
    heading = next((line for line in reversed(lines) if line and not line.startswith("```")), "")
    words = re.findall(r"[\w./-]+", heading)  # The path may be part of the line, as in `### path` or `File: path`.
    for candidate in (heading, *words):
        if candidate in start:
            return candidate
    last_word = words[-1] if words else ""
    if not previous_path or words == [heading] or _PLAUSIBLE_PATH.fullmatch(last_word):
        return last_word
    return previous_path


def _unindent(text: str, indent: str) -> str:
    return "\n".join(line.removeprefix(indent) for line in text.split("\n"))


def gold_blocks(start: Tree, gold: Tree, extras: Tree) -> str:
    """Write the blocks that make gold's source changes and append the new lines of the `extras` files."""
    blocks = []
    for region in regions(start, gold, whole_functions=False):
        source = content(start, region.path)
        context = _unique_context(source, region.lines)
        blocks.append(_format_block(region.path, context + decode_lines(source, region.lines), context + region.fixed))
    for path in gold:
        if is_source(path) and path not in start:
            blocks.append(_format_block(path, "", decode_lines(gold[path].data)))
    for path, file in extras.items():
        added = [
            decode_lines(file.data, lines) for _, lines in changed_line_ranges(content(start, path), file.data) if lines
        ]
        blocks.append(_format_block(path, "", "".join(added)))
    return "\n".join(blocks)


def _unique_context(source: bytes, lines: range) -> str:
    """Return the fewest lines above `lines` with which they occur only once in the file."""
    text = decode_lines(source)
    first = lines.start
    while first > 1 and text.count(decode_lines(source, range(first, lines.stop))) > 1:
        first -= 1
    return decode_lines(source, range(first, lines.start))


def _format_block(path: str, search: str, replacement: str) -> str:
    return f"{path}\n<<<<<<< SEARCH\n{search}=======\n{replacement}>>>>>>> REPLACE"


def _encode_like(file: File, text: str) -> File:
    """Return a file with this text, and with the line endings, encoding and mode of `file`."""
    ending = "\r\n" if b"\r\n" in file.data else "\n"
    return File(text.replace("\n", ending).encode(encoding_of(file.data), "replace"), file.mode)
