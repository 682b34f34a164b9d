"""Finds and blanks the private keys that are written inside code or documents, in any language's quoting."""

import re
from collections.abc import Collection

from swe_flywheel.infra.sandbox.protocol import File

_KEY_BLOCK = re.compile(rb"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)((?:(?!-----).)+)(?=-----END)", re.S)
"""The groups are a key's first line, and all up to its last, with whatever quotes and escapes the file needs."""
_KEY_LINE = re.compile(
    rb"(?<!\\)[A-Za-z0-9+/]{16,}|(?<!\\)[A-Za-z0-9+/]{2,15}(?=(?:\\+[nr]|[bru]?[\"']|[^\w\\\"']){0,200}+\Z)"
)
"""A run of base 64 in such a block: a long one, or the last. It starts after the `n` of an escaped line end."""
_LONGEST_NAME = 40
_BLANK = b"A"


def key_lines(file: File) -> list[bytes]:
    """List the lines of the private keys that are written in a file, unless they are blank."""
    blocks = _KEY_BLOCK.findall(file.data) if b"PRIVATE KEY" in file.data else []
    return [line for _, body in blocks for line in _lines_of_key(body) if line.strip(_BLANK)]


def _lines_of_key(body: bytes) -> list[bytes]:
    """List a key's runs of base 64. There are none if the text is code that merely lies between the two markers."""
    lines: list[bytes] = _KEY_LINE.findall(body)
    is_mostly_base64 = 2 * sum(map(len, lines)) > len(re.findall(rb"\w", body))
    is_random = any(len(line) >= _LONGEST_NAME or (len(line) >= 16 and not line.isalpha()) for line in lines)
    return lines if is_mostly_base64 and is_random else []


def blank_keys(data: bytes, only: Collection[bytes] | None = None) -> bytes:
    """Overwrite each private key, or each with all its lines in `only`. The file's syntax and lines stay as they are.

    A dummy of the same shape, as a token gets, would give away a good part of a key's bits.
    """

    def blank(block: re.Match[bytes]) -> bytes:
        lines = _lines_of_key(block[2])
        if not lines or (only is not None and not all(line in only for line in lines)):
            return block[0]
        return block[1] + _KEY_LINE.sub(lambda line: _BLANK * len(line[0]), block[2])

    return _KEY_BLOCK.sub(blank, data)
