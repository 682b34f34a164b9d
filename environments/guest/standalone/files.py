"""Reading a submission that nobody vouches for, and writing the tree that is graded."""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..rules.paths import is_cache_folder

USER_ID = 65534
_MOST_BYTES = 512 << 20


class TreeEntry(NamedTuple):
    data: bytes
    executable: bool = False
    is_link: bool = False


class SubmissionTooLarge(Exception):
    pass


def read_archive(path: str) -> dict[str, TreeEntry]:
    def entries() -> Iterator[tuple[str, TreeEntry]]:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.issym():
                    yield member.name, TreeEntry(os.fsencode(member.linkname), is_link=True)
                elif member.isfile() or member.islnk():
                    stream = archive.extractfile(member)
                    yield (
                        member.name,
                        TreeEntry(stream.read(_MOST_BYTES + 1) if stream else b"", bool(member.mode & 0o100)),
                    )

    return _bounded(entries())


def read_folder(root: str) -> dict[str, TreeEntry]:
    def entries() -> Iterator[tuple[str, TreeEntry]]:
        for folder, children, names in os.walk(root):
            children[:] = [name for name in children if not is_cache_folder(name)]
            for path in (os.path.join(folder, name) for name in [*children, *names]):
                mode, name = os.lstat(path).st_mode, os.path.relpath(path, root)
                if stat.S_ISLNK(mode):
                    yield name, TreeEntry(os.fsencode(os.readlink(path)), is_link=True)
                elif stat.S_ISREG(mode):
                    with open(path, "rb") as file:
                        yield name, TreeEntry(file.read(_MOST_BYTES + 1), bool(mode & 0o100))

    return _bounded(entries())


def _bounded(entries: Iterable[tuple[str, TreeEntry]]) -> dict[str, TreeEntry]:
    tree, size = {}, 0
    for name, entry in entries:
        size += len(entry.data)
        if size > _MOST_BYTES:
            raise SubmissionTooLarge
        if (path := os.path.normpath(name)).split("/")[0] not in ("", ".", ".."):
            tree[path] = entry
    return tree


def folders_of(path: str) -> list[str]:
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def overlaid(under: dict[str, TreeEntry], over: dict[str, TreeEntry]) -> dict[str, TreeEntry]:
    """What stands where `over` needs a folder goes, and so does all in a folder where it has a file."""
    needed = {folder for path in over for folder in folders_of(path)}
    kept = {path: one for path, one in under.items() if path not in needed and over.keys().isdisjoint(folders_of(path))}
    return {**kept, **over}


def write(tree: dict[str, TreeEntry], root: str) -> None:
    """Into an empty folder, for the user who runs the tests. Root never writes through a link."""
    folders = {folder for path in tree for folder in folders_of(path)}
    for folder in sorted(folders):
        os.mkdir(os.path.join(root, folder))
    for path, entry in tree.items():
        if entry.is_link and path not in folders:
            os.symlink(entry.data, os.fsencode(os.path.join(root, path)))
        elif path not in folders:
            descriptor = os.open(os.path.join(root, path), os.O_WRONLY | os.O_CREAT, 0o644 | 0o111 * entry.executable)
            with open(descriptor, "wb") as file:
                file.write(entry.data)
    for path in {"", *folders, *tree}:
        os.lchown(os.path.join(root, path), USER_ID, USER_ID)


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)
