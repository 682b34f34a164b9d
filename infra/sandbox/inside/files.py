"""A session's files: reading and writing one for the host, and finding those that commands have changed.

Process 1 does this, and can open its own memory and descriptors through `/proc`. So what a path really leads to is
checked after it is opened.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator

_WORK = "/work/"
_CLOCK_STEP = 0.011
"""Files' times come from a clock that steps at least 100 times a second."""
_MOST_CHANGES = 50_000


def read(path: str, most_bytes: int) -> bytes:
    """Read a regular file. Raise `OSError` for anything else, or if it is larger than `most_bytes`."""
    with open(path, "rb", opener=_without_waiting) as file:
        details = os.fstat(file.fileno())
        if not stat.S_ISREG(details.st_mode) or details.st_dev == os.stat("/proc").st_dev:
            raise OSError(errno.EINVAL, "Not a regular file")
        if details.st_size > most_bytes:
            raise OSError(errno.EFBIG, f"Larger than {most_bytes} bytes")
        return file.read(most_bytes)


def write(path: str, data: bytes, writable: Iterable[str]) -> None:
    """Write a regular file in one of the `writable` file systems, and make its folder. Raise `OSError` otherwise."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab", opener=_without_waiting) as file:
        details = os.fstat(file.fileno())
        if not stat.S_ISREG(details.st_mode) or details.st_dev not in {os.stat(folder).st_dev for folder in writable}:
            raise OSError(errno.EINVAL, "Not a regular file in a writable folder")
        file.truncate(0)
        file.write(data)


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)


class WorkFolder:
    """The files under `/work`, outside `.git`, as they were when this was made."""

    def __init__(self) -> None:
        self._marks = {path: _mark_of(details) for path, details in _tracked()}
        newest = max((changed for _, changed in self._marks.values()), default=0) / 1e9
        time.sleep(min(max(newest + _CLOCK_STEP - time.time(), 0), _CLOCK_STEP))

    def changes(self) -> dict[str, int | None]:
        """Return the size of each file that may have changed since, and None for each that has gone.

        Of very many, those that were there before go first, and then the new ones with the shortest paths.
        """
        now = dict(_tracked())
        changed: dict[str, int | None] = dict.fromkeys(self._marks.keys() - now.keys())
        touched = [path for path, details in now.items() if self._marks.get(path) != _mark_of(details)]
        touched.sort(key=lambda path: (path not in self._marks, len(path), path))
        changed.update((path, now[path].st_size) for path in touched[:_MOST_CHANGES])
        return changed


def collect(paths: Iterable[str], most_bytes: int) -> Iterator[tuple[str, int, bytes]]:
    """Yield the path, git's mode and the content of those files and links under `/work` that fit in `most_bytes`."""
    for path in paths:
        with suppress(OSError):
            mode = os.lstat(_WORK + path).st_mode
            if stat.S_ISLNK(mode):
                yield path, stat.S_IFLNK, os.fsencode(os.readlink(_WORK + path))
            else:
                _grant(_WORK + path, 0o400)
                data = read(_WORK + path, most_bytes)
                most_bytes -= len(data)
                yield path, 0o100755 if mode & 0o100 else 0o100644, data


def remove_largest(folders: Iterable[str], since: float, size: int) -> list[str]:
    """Remove files that were written `since` that time, the largest first, until `size` bytes are gone. List them."""
    recent = [pair for folder in folders for pair in _walk(folder) if pair[1].st_ctime >= since - _CLOCK_STEP]
    removed = []
    for path, details in sorted(recent, key=lambda pair: (-pair[1].st_blocks, -pair[1].st_ctime)):
        if size <= 0:
            break
        with suppress(OSError):
            os.unlink(path)
            removed.append(path)
            size -= max(details.st_blocks * 512, details.st_blksize)
    return removed


def _mark_of(details: os.stat_result) -> tuple[int, int]:
    """Return what every change to a file alters, and no command can set back."""
    return details.st_ino, details.st_ctime_ns


def _tracked() -> Iterator[tuple[str, os.stat_result]]:
    return ((path[len(_WORK) :], details) for path, details in _walk(_WORK, skipped={".git"}))


def _walk(root: str, skipped: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each regular file and link under a folder, with its details. No link is followed."""
    pending = [root]
    while pending:
        folder = pending.pop()
        with suppress(OSError):  # Its path is too long.
            _grant(folder, 0o500)
            for entry in list(os.scandir(folder)):
                with suppress(OSError):
                    if entry.name in skipped:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.is_symlink() or entry.is_file():
                        yield entry.path, entry.stat(follow_symlinks=False)


def _grant(path: str, permissions: int) -> None:
    """Add permissions that a command may have taken away."""
    mode = os.lstat(path).st_mode
    if mode & permissions != permissions:
        os.chmod(path, mode | permissions)
