"""A session's files: reading and writing one for the host, and finding those that commands have changed.

Process 1 does this, and can open its own memory and descriptors through `/proc`. So what a path really leads to is
checked after it is opened.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator

_WORK = "/work/"
_CLOCK_STEP = 0.01
"""Files' times come from a clock that steps at least 100 times a second."""
_MOST_CHANGES = 50_000
_MOST_FOLDERS = 32
_LONGEST_PATH = 1024
"""A new file that is deeper or longer is no change, since the host's work on a path grows with its square."""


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


class Snapshot:
    """What the `folders` held when this was made. Of the files under `/work`, outside `.git`, it knows the content."""

    def __init__(self, folders: Iterable[str]) -> None:
        found = [entry for folder in folders for entry in _walk(folder)]
        self._sizes = {path: _stored(details) for path, details in found}
        self._contents = {path: (_shape(details), _digest(path, details)) for path, details in _tracked(found)}

    def changes(self) -> dict[str, int | None]:
        """Return the size of each file that has changed since, and None for each that has gone.

        Of very many, those that were there before go first, and then the new ones with the shortest paths.
        """
        now = dict(_tracked(_walk(_WORK, skipped={".git"})))
        changed: dict[str, int | None] = dict.fromkeys(self._contents.keys() - now.keys())
        written = [path for path, details in now.items() if self._is_a_change(path, details)]
        written.sort(key=lambda path: (path not in self._contents, len(path), path))
        changed.update((path, now[path].st_size) for path in written[:_MOST_CHANGES])
        return changed

    def make_room(self, folders: Iterable[str], since: float, size: int, large: int) -> list[str]:
        """Remove files until `size` bytes are gone, and list them.

        First go those that have grown by `large` bytes: the ones written `since` that time, and then older ones. Last
        go the small files and the folders that are new since then. Nothing else goes, so no ordinary edit is lost.
        """
        ranked = []
        for path, details in (pair for folder in folders for pair in _walk(folder)):
            growth, is_old = _stored(details) - self._sizes.get(path, 0), details.st_ctime < since - _CLOCK_STEP
            if growth >= large or not (is_old or path in self._sizes):
                ranked.append((growth < large, is_old, stat.S_ISDIR(details.st_mode), -growth, -len(path), path))
        removed = []
        for _, _, is_folder, shrinkage, _, path in sorted(ranked):
            if size <= 0:
                break
            with suppress(OSError):
                _grant(os.path.dirname(path), 0o700)
                (os.rmdir if is_folder else os.unlink)(path)
                removed.append(path)
                size += shrinkage
        return removed

    def _is_a_change(self, path: str, details: os.stat_result) -> bool:
        if path not in self._contents:
            return len(path) <= _LONGEST_PATH and path.count("/") <= _MOST_FOLDERS
        shape, digest = self._contents[path]
        return shape != _shape(details) or digest != _digest(path, details)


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


def _stored(details: os.stat_result) -> int:
    """Return the bytes that a file counts for. An empty one counts as a block."""
    return max(details.st_blocks * 512, details.st_blksize)


def _shape(details: os.stat_result) -> tuple[int, bool, int]:
    return stat.S_IFMT(details.st_mode), bool(details.st_mode & 0o100), details.st_size


def _digest(path: str, details: os.stat_result) -> int:
    """Hash a file under `/work`. Its times would not do, since a write to a mapping leaves them as they are."""
    return hash(tuple(collect([path], details.st_size)))


def _tracked(found: Iterable[tuple[str, os.stat_result]]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield those that are files or links under `/work` and outside `.git`, by their path from there."""
    for path, details in found:
        is_file_or_link = stat.S_ISREG(details.st_mode) or stat.S_ISLNK(details.st_mode)
        if is_file_or_link and path.startswith(_WORK) and ".git" not in path.split("/"):
            yield path[len(_WORK) :], details


def _walk(root: str, skipped: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield everything under a folder, with its details. No link is followed."""
    pending = [root]
    while pending:
        folder = pending.pop()
        with suppress(OSError):  # Its path is too long.
            _grant(folder, 0o500)
            for entry in list(os.scandir(folder)):
                if entry.name not in skipped:
                    with suppress(OSError):
                        yield entry.path, entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)


def _grant(path: str, permissions: int) -> None:
    """Add permissions that a command may have taken away."""
    mode = os.lstat(path).st_mode
    if mode & permissions != permissions:
        os.chmod(path, mode | permissions)
