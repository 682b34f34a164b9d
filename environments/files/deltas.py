"""Stores one tree as edits to another, so that a task costs the lines that it changes and not whole files."""

from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, with_changes
from swe_flywheel.infra.sandbox.protocol import File

Piece = str | list[int]
"""Part of a new file: its bytes decoded as Latin-1, or the start and stop of lines to copy from the old file."""
Delta = dict[str, tuple[int, list[Piece]] | None]
"""The mode and the pieces of each changed file, by path. `None` deletes. It can be stored as JSON."""

_MATCHED_LINES = 3
"""A copy begins only where this many lines in a row match."""


def make_delta(old: Tree, new: Tree) -> Delta:
    """Return the edits from which `apply_delta` rebuilds `new`, given `old`."""
    return {
        path: None if file is None else (file.mode, _split_into_pieces(_lines(old, path), file.data))
        for path, file in changes_between(old, new).items()
    }


def apply_delta(old: Tree, delta: Delta) -> dict[str, File]:
    """Rebuild the tree for which `make_delta` made these edits."""
    changes: Changes = {
        path: None if edits is None else _rebuild_file(_lines(old, path), *edits) for path, edits in delta.items()
    }
    return with_changes(old, changes)


def _lines(tree: Tree, path: str) -> list[bytes]:
    return tree[path].data.splitlines(keepends=True) if path in tree else []


def _rebuild_file(old_lines: list[bytes], mode: int, pieces: list[Piece]) -> File:
    parts = []
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(piece.encode("latin-1"))
        else:
            start, stop = piece
            parts += old_lines[start:stop]
    return File(b"".join(parts), mode)


def _split_into_pieces(old_lines: list[bytes], data: bytes) -> list[Piece]:
    """Express `data` as copies of old lines and new text. Matching is greedy, so it takes linear time."""
    new_lines = data.splitlines(keepends=True)
    first_match = {tuple(old_lines[start : start + _MATCHED_LINES]): start for start in reversed(range(len(old_lines)))}
    pieces: list[Piece] = []
    for index, line in enumerate(new_lines):
        last = pieces[-1] if pieces else None
        if isinstance(last, list) and old_lines[last[1] : last[1] + 1] == [line]:
            last[1] += 1  # The copy goes on.
        elif (start := first_match.get(tuple(new_lines[index : index + _MATCHED_LINES]))) is not None:
            pieces.append([start, start + 1])
        else:
            pieces.append(line.decode("latin-1"))
    return pieces
