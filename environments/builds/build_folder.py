"""An environment's folder in the home: writing it, and telling whether it is still as it was written."""

import os
from collections.abc import Iterator
from pathlib import Path

from swe_flywheel.environments.files.trees import Tree, read_folder, write_tree
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import staged_folder

_STAMP = "flywheel.stamp"
"""A hash of the files' names and sizes. Building again from the same lock gives the same one."""
_DIGEST = "flywheel.digest"
"""A hash of their content, bytecode included."""
_OWN_FILES = (_STAMP, _DIGEST)


def install(files: Tree, folder: Path, runtime: str) -> None:
    """Write a build's files, in place of whatever the folder holds."""
    with staged_folder(folder) as partial:
        write_tree({path: file for path, file in files.items() if path not in _OWN_FILES}, partial)
        (partial / _DIGEST).write_text(_content_hash(partial))
        (partial / _STAMP).write_text(_listing_hash(partial, runtime))


def stamp_of(folder: Path) -> str:
    """Read the hash of the names and sizes that the build had when it was installed."""
    return (folder / _STAMP).read_text()


def installed_at(folder: Path) -> int | None:
    """Return when the folder was last written, or None if it is not there."""
    try:
        return (folder / _STAMP).stat().st_ctime_ns
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_whole(folder: Path, runtime: str, thorough: bool) -> bool:
    """Say whether no file was added, removed or resized since installation. A `thorough` check also reads them all."""
    try:
        if stamp_of(folder) != _listing_hash(folder, runtime):
            return False
        if thorough and (folder / _DIGEST).exists():
            return (folder / _DIGEST).read_text() == _content_hash(folder)
        return True
    except (OSError, ValueError):
        return False


def _listing_hash(folder: Path, runtime: str) -> str:
    """Hash the files' names and sizes. Bytecode is left out, since it differs between builds from one lock."""
    sizes = [(path, size) for path, size in _sizes(folder) if not path.endswith(".pyc") and path not in _OWN_FILES]
    return stable_id(runtime, sorted(sizes))


def _sizes(folder: str | Path, prefix: str = "") -> Iterator[tuple[str, int]]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _sizes(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.stat(follow_symlinks=False).st_size


def _content_hash(folder: Path) -> str:
    files = [(path, file.mode, digest(file.data)) for path, file in read_folder(folder) if path not in _OWN_FILES]
    return stable_id(sorted(files))
