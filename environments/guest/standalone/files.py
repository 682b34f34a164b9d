"""Reading an untrusted submission into memory, and writing the graded tree to disk."""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..rules.paths import is_cache_folder
from ..rules.trees import folders_of

USER_ID = 65534
"""The user and the group as which the patch's code runs."""
_MAX_BYTES = 512 << 20


class TreeEntry(NamedTuple):
    """A file's content and its mode, as git counts modes. A symlink's content is its target."""

    data: bytes
    mode: int


class SubmissionTooLarge(Exception):
    """The files together exceed the limit."""


def read_archive(path: str) -> dict[str, TreeEntry]:
    """Read the files and symlinks of a tar archive, which may be compressed."""
    return _bounded_tree(_archive_entries(path))


def read_folder(root: str) -> dict[str, TreeEntry]:
    """Read the files and symlinks under a folder, except its caches. No link is followed."""
    return _bounded_tree(_folder_entries(root))


def _archive_entries(path: str) -> Iterator[tuple[str, TreeEntry]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.issym():
                yield member.name, TreeEntry(os.fsencode(member.linkname), stat.S_IFLNK)
            elif member.isfile() or member.islnk():
                stream = archive.extractfile(member)
                yield member.name, _regular_file(stream.read(_MAX_BYTES + 1) if stream else b"", member.mode)


def _folder_entries(root: str) -> Iterator[tuple[str, TreeEntry]]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not is_cache_folder(name)]
        for name in [*subfolders, *names]:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                yield os.path.relpath(path, root), TreeEntry(os.fsencode(os.readlink(path)), stat.S_IFLNK)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    yield os.path.relpath(path, root), _regular_file(file.read(_MAX_BYTES + 1), mode)


def _regular_file(data: bytes, permissions: int) -> TreeEntry:
    return TreeEntry(data, 0o100755 if permissions & stat.S_IXUSR else 0o100644)


def _bounded_tree(entries: Iterable[tuple[str, TreeEntry]]) -> dict[str, TreeEntry]:
    """Collect the entries whose paths stay inside the tree. Raise as soon as they exceed the limit."""
    tree = {}
    size = 0
    for name, entry in entries:
        size += len(entry.data)
        if size > _MAX_BYTES:
            raise SubmissionTooLarge
        path = os.path.normpath(name)
        if path.split("/")[0] not in ("", ".", ".."):
            tree[path] = entry
    return tree


def write_tree(tree: Mapping[str, TreeEntry], root: str) -> None:
    """Write a tree into an empty folder, and give it to the user who runs the tests.

    An entry that is also another's folder is left out, so root never writes through a link.
    """
    folders = {folder for path in tree for folder in folders_of(path)}
    for folder in sorted(folders):
        os.mkdir(os.path.join(root, folder))
    for path, entry in tree.items():
        if path in folders:
            continue
        target = os.path.join(root, path)
        if entry.mode == stat.S_IFLNK:
            os.symlink(entry.data, os.fsencode(target))
        else:
            with open(os.open(target, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(entry.mode)), "wb") as file:
                file.write(entry.data)
    for path in {"", *folders, *tree}:
        os.lchown(os.path.join(root, path), USER_ID, USER_ID)


def remove(path: str) -> None:
    """Delete a file, a symlink or a whole folder."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)
