"""Reading what `git diff --binary` writes: a file's whole content, or a delta against the old one. Pure."""

import base64
import string
import zlib
from collections.abc import Iterator

from swe_flywheel.environments.patches.hunk_fitting import ComparisonBudget

_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()


def with_binary(old: bytes, lines: list[bytes], budget: ComparisonBudget) -> bytes:
    """Raises `ValueError` if the lines are damaged, or are a delta against another file."""
    try:
        kind, size = lines[0].split()
        budget.spend(int(size) // 16)
        packed = b"".join(base64.b85decode(line[1:])[: _LENGTHS.index(line[0]) + 1] for line in lines[1:])
        data = zlib.decompressobj().decompress(packed, int(size) + 1) if int(size) >= 0 else b""
        if len(data) != int(size) or kind not in (b"literal", b"delta"):
            raise ValueError
        return data if kind == b"literal" else _with_delta(old, iter(data), budget)
    except (zlib.error, StopIteration) as error:
        raise ValueError from error


def _with_delta(old: bytes, delta: Iterator[int], budget: ComparisonBudget) -> bytes:
    """The format is that of gitformat-pack(5)."""
    old_size, new_size, new = _size(delta), _size(delta), bytearray()
    budget.spend(new_size // 16)
    for command in delta:
        budget.spend(10 + command % 128 // 4)
        if command & 0x80:
            fields = bytes([next(delta) if command >> bit & 1 else 0 for bit in range(7)])
            start, length = (int.from_bytes(part, "little") for part in (fields[:4], fields[4:]))
            new += old[start : start + (length or 0x10000)]
        else:
            new += bytes([next(delta) for _ in range(command)])
        if len(new) > new_size:
            break
    if (old_size, new_size) != (len(old), len(new)):
        raise ValueError
    return bytes(new)


def _size(delta: Iterator[int]) -> int:
    size = 0
    for shift in range(0, 64, 7):
        size |= ((byte := next(delta)) & 0x7F) << shift
        if byte < 0x80:
            break
    return size
