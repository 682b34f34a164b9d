"""One tree as edits to another. A task then costs the lines that it changes, and not whole files."""

from typing import Any

from swe_flywheel.environments.files.trees import Tree, changes_between, with_changes
from swe_flywheel.infra.sandbox.protocol import File

Piece = str | list[int]
"""New bytes, one character each, or the start and stop of lines to copy."""
Delta = dict[str, Any]
"""By path, a mode and pieces. `None` deletes."""


def make_delta(old: Tree, new: Tree) -> Delta:
    changes = changes_between(old, new).items()
    return {path: file and [file.mode, _pieces(_lines(old, path), file.data)] for path, file in changes}


def apply_delta(old: Tree, delta: Delta) -> dict[str, File]:
    def rebuilt(path: str, mode: int, pieces: list[Piece]) -> File:
        lines = _lines(old, path)
        parts = (one.encode("latin-1") if isinstance(one, str) else b"".join(lines[one[0] : one[1]]) for one in pieces)
        return File(b"".join(parts), mode)

    return with_changes(old, {path: edits and rebuilt(path, *edits) for path, edits in delta.items()})


def _lines(tree: Tree, path: str) -> list[bytes]:
    return tree[path].data.splitlines(True) if path in tree else []


def _pieces(old: list[bytes], data: bytes) -> list[Piece]:
    """Greedy, so that it takes linear time where a shortest diff would not."""
    new, pieces = data.splitlines(True), list[Piece]()
    places = {tuple(old[index : index + 3]): index for index in reversed(range(len(old)))}
    for index, line in enumerate(new):
        last = pieces[-1] if pieces else None
        if isinstance(last, list) and old[last[1] : last[1] + 1] == [line]:
            last[1] += 1
        elif (place := places.get(tuple(new[index : index + 3]))) is not None:
            pieces.append([place, place + 1])
        else:
            pieces.append(line.decode("latin-1"))
    return pieces
