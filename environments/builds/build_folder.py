"""An environment's folder in the home: writing it, and telling whether it is still as it was written."""

import os
from collections.abc import Iterator
from pathlib import Path

from swe_flywheel.environments.files.trees import Tree, read_folder, write_tree
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import staged

_STAMP = "flywheel.stamp"
"""A hash of the files' names and sizes. Building again from the same lock gives the same one."""
_DIGEST = "flywheel.digest"
"""A hash of their content, bytecode included."""


def install(files: Tree, folder: Path, runtime: str) -> None:
    """Write a build's files, in place of whatever the folder holds."""
    with staged(folder) as partial:
        write_tree({path: file for path, file in files.items() if path not in (_STAMP, _DIGEST)}, partial)
        (partial / _DIGEST).write_text(_content_hash(partial))
        (partial / _STAMP).write_text(_listing_hash(partial, runtime))


def stamp_of(folder: Path) -> str:
    return (folder / _STAMP).read_text()


def installed_at(folder: Path) -> int | None:
    """When the folder was last written, or None if it is not there."""
    try:
        return (folder / _STAMP).stat().st_ctime_ns
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_whole(folder: Path, runtime: str, thorough: bool) -> bool:
    """Whether no file has come, gone or changed its size. A `thorough` check also reads every file."""
    try:
        if stamp_of(folder) != _listing_hash(folder, runtime):
            return False
        return not (thorough and (folder / _DIGEST).exists()) or (folder / _DIGEST).read_text() == _content_hash(folder)
    except (OSError, ValueError):
        return False


def _listing_hash(folder: Path, runtime: str) -> str:
    lasting = ((path, size) for path, size in _sizes(folder) if not path.endswith(".pyc"))
    return stable_id(runtime, sorted(entry for entry in lasting if entry[0] not in (_STAMP, _DIGEST)))


def _sizes(folder: str | Path, prefix: str = "") -> Iterator[tuple[str, int]]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _sizes(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.stat(follow_symlinks=False).st_size


def _content_hash(folder: Path) -> str:
    files = ((path, file.mode, digest(file.data)) for path, file in read_folder(folder))
    return stable_id(sorted(entry for entry in files if entry[0] not in (_STAMP, _DIGEST)))
