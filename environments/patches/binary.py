"""Decodes what `git diff --binary` writes: a file's whole content, or a delta against the old content."""

import base64
import string
import zlib
from collections.abc import Iterator

from swe_flywheel.environments.patches.hunk_fitting import ComparisonBudget

_LENGTH_LETTERS = (string.ascii_uppercase + string.ascii_lowercase).encode()
"""The first letter of each line says how many bytes the line holds, from 1 for `A` to 52 for `z`."""
_COPY_COMMAND = 0x80


def apply_binary_patch(old: bytes, lines: list[bytes], budget: ComparisonBudget) -> bytes:
    """Return a file's new content. Raise `ValueError` if the lines are damaged, or are a delta against another file."""
    try:
        kind, stated_size = lines[0].split()
        size = int(stated_size)
        budget.spend(size // 16)
        packed = b"".join(base64.b85decode(line[1:])[: _LENGTH_LETTERS.index(line[0]) + 1] for line in lines[1:])
        data = zlib.decompressobj().decompress(packed, size + 1) if size >= 0 else b""
        if len(data) != size or kind not in (b"literal", b"delta"):
            raise ValueError
        return data if kind == b"literal" else _apply_git_delta(old, iter(data), budget)
    except (zlib.error, StopIteration) as error:
        raise ValueError from error


def _apply_git_delta(old: bytes, delta: Iterator[int], budget: ComparisonBudget) -> bytes:
    """Run a delta's copy and insert commands. The format is that of gitformat-pack(5)."""
    old_size = _read_size(delta)
    new_size = _read_size(delta)
    budget.spend(new_size // 16)
    new = bytearray()
    for command in delta:
        budget.spend(10 + command % 128 // 4)
        if command & _COPY_COMMAND:
            # The other seven bits say which bytes of the start and the length follow.
            fields = bytes([next(delta) if command >> bit & 1 else 0 for bit in range(7)])
            start = int.from_bytes(fields[:4], "little")
            length = int.from_bytes(fields[4:], "little") or 0x10000
            new += old[start : start + length]
        else:
            new += bytes([next(delta) for _ in range(command)])
        if len(new) > new_size:
            break
    if (old_size, new_size) != (len(old), len(new)):
        raise ValueError
    return bytes(new)


def _read_size(delta: Iterator[int]) -> int:
    """Read a number that is stored in seven bits of each byte, lowest first."""
    size = 0
    for shift in range(0, 64, 7):
        byte = next(delta)
        size |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return size
