"""Operations on file trees that need no disk.

A tree maps each relative path to a file, and has no entries for folders. In a mapping of changes, `None` deletes.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol, TypeVar

from .paths import PATHS_REMEMBERED

_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1024


class TreeFile(Protocol):
    """A file of a tree, such as the host's `File`."""

    @property
    def data(self) -> bytes:
        """The file's content, or a symlink's target."""

    @property
    def mode(self) -> int:
        """The mode, as git counts modes."""


AnyFile = TypeVar("AnyFile", bound=TreeFile)


@lru_cache(maxsize=PATHS_REMEMBERED)
def folders_of(path: str) -> tuple[str, ...]:
    """List the folders that enclose a path, outermost first."""
    return tuple(path[:index] for index, character in enumerate(path) if character == "/")


def content(tree: Mapping[str, TreeFile | None], path: str) -> bytes:
    """Return a regular file's bytes, and no bytes for a symlink or a missing file."""
    file = tree.get(path)
    return file.data if file and file.mode != stat.S_IFLNK else b""


def changes_between(old: Mapping[str, AnyFile], new: Mapping[str, AnyFile]) -> dict[str, AnyFile | None]:
    """Return the changes that turn `old` into `new`, sorted by path."""
    changed = [path for path, file in new.items() if old.get(path) != file]
    changed += old.keys() - new.keys()
    return {path: new.get(path) for path in sorted(changed)}


def with_changes(tree: Mapping[str, AnyFile], changes: Mapping[str, AnyFile | None]) -> dict[str, AnyFile]:
    """Return the tree with the changes applied.

    A new file displaces a folder of its name, and a file that stands where it needs a folder.
    """
    written = {path: file for path, file in changes.items() if file is not None}
    result = {path: file for path, file in tree.items() if path not in changes}
    if result and not written.keys() <= tree.keys():
        needed_folders = {folder for path in written for folder in folders_of(path)}
        result = {
            path: file
            for path, file in result.items()
            if path not in needed_folders and written.keys().isdisjoint(folders_of(path))
        }
    result.update(written)
    return result


def can_be_written(path: str, file: TreeFile | None) -> bool:
    """Tell whether a file system accepts the path and, for a symlink, its target.

    A sandbox would fail to start on any other, and the failed attempt would then count as our error.
    """
    encoded_path = os.fsencode(path)
    names = [encoded_path, file.data] if file and file.mode == stat.S_IFLNK else [encoded_path]
    if not all(0 < len(name) <= _MAX_PATH_BYTES and b"\0" not in name for name in names):
        return False
    return max(map(len, encoded_path.split(b"/"))) <= _MAX_NAME_BYTES


def leads_out(path: str, tree: Mapping[str, TreeFile]) -> bool:
    """Tell whether `path` is a symlink whose target may lie outside the tree."""
    link = tree.get(path)
    if not link or link.mode != stat.S_IFLNK:
        return False
    target = posixpath.join(posixpath.dirname(path), os.fsdecode(link.data))
    # `..` after another link does not go where the text suggests.
    passes_a_link = any(posixpath.normpath(folder) in tree for folder in folders_of(target))
    return passes_a_link or posixpath.normpath(target).split("/")[0] in ("", "..")
