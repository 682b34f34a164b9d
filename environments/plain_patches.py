"""Applying the commonest kind of patch without git, which takes longer to start than the tests take to run."""

import io
import re

from swe_flywheel.environments.trees import Tree
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File

_HEADER = re.compile(
    rb"(?:diff --git a/(?P<named>[\w./+-]+) b/(?P=named)\n(?:index \w+\.\.\w+ (?P<mode>100644|100755)\n)?)?"
    rb"--- a/(?P<path>[\w./+-]+)\n\+\+\+ b/(?P=path)\n"
)
_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@[^\n]*\n")


def plain_changes(tree: Tree, patch: bytes) -> dict[str, File] | None:
    """None unless the patch only edits text files, each hunk exactly where it says. Git decides all others."""
    stream, changes = io.BytesIO(patch), dict[str, File]()
    while stream.tell() < len(patch):
        header = _HEADER.match(patch, stream.tell())
        if not header or header["named"] not in (None, header["path"]):
            return None
        path, mode = header["path"].decode(), header["mode"]
        file = tree.get(path)
        if not file or file.mode == SYMLINK or path in changes or (mode and int(mode, 8) != file.mode):
            return None
        stream.seek(header.end())
        if (data := _edited(io.BytesIO(file.data).readlines(), patch, stream)) is None:
            return None
        changes[path] = File(data, file.mode)
    return changes


def _edited(old: list[bytes], patch: bytes, stream: io.BytesIO) -> bytes | None:
    new, taken = list[bytes](), 0
    while hunk := _HUNK.match(patch, stream.tell()):
        old_start, old_count, new_start, new_count = (int(number or 1) for number in hunk.groups())
        stream.seek(hunk.end())
        if not (old_count and new_count and (body := _body(stream, old_count, new_count))):
            return None
        before, after = ([line[1:] for line in body if line[:1] != sign] for sign in (b"+", b"-"))
        first, stop = old_start - 1, old_start - 1 + old_count
        new += old[taken:first]
        # To git, a hunk with no context at its end belongs at the end of the file.
        anchored = body[-1].startswith(b" ") or stop == len(old)
        if first < taken or old[first:stop] != before or len(new) != new_start - 1 or not anchored:
            return None
        new += after
        taken = stop
    return b"".join([*new, *old[taken:]]) if taken else None


def _body(stream: io.BytesIO, old_count: int, new_count: int) -> list[bytes] | None:
    lines = []
    while old_count > 0 or new_count > 0:
        lines.append(line := stream.readline())
        if not (line.startswith((b" ", b"-", b"+")) and line.endswith(b"\n")):
            return None
        old_count, new_count = old_count - (line[:1] != b"+"), new_count - (line[:1] != b"-")
    return lines if old_count == new_count == 0 and any(line[:1] != b" " for line in lines) else None
