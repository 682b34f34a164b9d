"""File trees as values: bytes in memory, with no history, times or owners.

This module stores trees and converts them from and to folders and archives. The operations that a sandbox's
programs need too, such as `changes_between` and `with_changes`, are in `guest.rules.trees`.
"""

import hashlib
import io
import json
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath

from swe_flywheel.environments.files.tree_parts import load_from_parts, store_in_parts
from swe_flywheel.environments.guest.rules.trees import folders_of
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.storage.blobs import Blobs, decode_index

Tree = Mapping[str, File]
"""Files by their relative paths. Folders have no entries."""
Changes = Mapping[str, File | None]
"""New contents by path. `None` deletes."""

MAX_TREE_BYTES = 256 << 20
_LARGEST_WHOLE_TREE = 1 << 20
"""A tree with more bytes is stored in parts."""
_FIXED_TIME = 946684800  # One time for all files, so that none stands out as the changed one.


class SubmittedFile(File):
    """A file as a patch left it. It equals any other with the same content, but marks its tree as not to be trusted."""


def tree_digest(tree: Tree) -> str:
    """Return a hash of the tree's paths, modes and contents."""
    hasher = hashlib.sha256()
    for piece in _serialise(tree):
        hasher.update(piece)
    return hasher.hexdigest()


def store_tree(blobs: Blobs, tree: Tree) -> str:
    """Save the tree, and return the name of its blob. That of a large tree is an index of parts that trees share."""
    if sum(len(file.data) for file in tree.values()) > _LARGEST_WHOLE_TREE:
        return store_in_parts(blobs, tree)
    return blobs.put(_as_one_blob(tree))


@lru_cache(maxsize=16)
def load_tree(blobs: Blobs, name: str) -> Tree:
    """Read a tree that `store_tree` saved. The result is cached, so it must not be changed."""
    blob = blobs.get(name)
    if index := decode_index(blob):
        return load_from_parts(blobs, index)
    stream = io.BytesIO(zlib.decompress(blob))
    listing = json.loads(stream.readline())
    return {path: File(stream.read(size), mode) for path, mode, size in listing}


def is_same_tree(blobs: Blobs, recorded: str, new: str) -> bool:
    """Tell whether a record's blob is the tree that `store_tree` has just named `new`. If so, mend any damage to it.

    Version 0.1.0 stored a large tree as one blob, so its records have another name for the same tree.
    """
    if recorded == new:
        return True
    if blobs.is_intact(recorded):
        return load_tree(blobs, recorded) == load_tree(blobs, new)
    whole = _as_one_blob(load_tree(blobs, new))
    if digest(whole) != recorded:
        return False
    blobs.put(whole)
    return True


def _as_one_blob(tree: Tree) -> bytes:
    return zlib.compress(b"".join(_serialise(tree)))


def _serialise(tree: Tree) -> list[bytes]:
    """Return a line of JSON with each file's path, mode and size, followed by the files' contents."""
    files = sorted(tree.items())
    listing = json.dumps([(path, file.mode, len(file.data)) for path, file in files])
    return [listing.encode(), b"\n", *(file.data for _, file in files)]


def in_folder(folder: str, tree: Tree) -> dict[str, File]:
    """Return the tree with all its files moved into `folder`."""
    return {f"{folder}/{path}": file for path, file in tree.items()}


def subtree(tree: Tree, folder: str) -> dict[str, File]:
    """Return the files within `folder`, with paths relative to it. An empty name stands for the whole tree."""
    prefix = f"{folder}/" if folder else ""
    return {path.removeprefix(prefix): file for path, file in tree.items() if path.startswith(prefix)}


def regular_mode(permissions: int) -> int:
    """Return git's mode for a regular file with these permissions. Only the owner's right to execute counts."""
    return 0o100755 if permissions & 0o100 else 0o100644


def safe_tree(entries: Iterable[tuple[str, File]], limit: int = MAX_TREE_BYTES) -> dict[str, File]:
    """Build a tree that is safe to write from untrusted entries. Raise `InputError` if they exceed `limit` bytes.

    Entries are dropped if their path leaves the tree, enters `.git`, or passes through another entry, which could be
    a link out of the tree.
    """
    tree = {}
    size = 0
    for name, file in entries:
        size += len(file.data)
        check_size_limit(limit, size)
        path = PurePosixPath(name)
        if path.parts and not path.is_absolute() and {"..", ".git"}.isdisjoint(map(str.lower, path.parts)):
            tree[str(path)] = file
    folded_paths = set(map(str.casefold, tree))
    return {path: file for path, file in tree.items() if folded_paths.isdisjoint(folders_of(path.casefold()))}


def check_size_limit(limit: int, size: int) -> None:
    """Raise `InputError` if `size` bytes of files exceed the limit."""
    if size > limit:
        raise InputError(f"the files are larger than the limit of {limit >> 20} MB; mine a subfolder")


def read_archive(data: bytes, limit: int = MAX_TREE_BYTES) -> dict[str, File]:
    """Unpack an untrusted zip or tar file into a tree that is safe to write."""
    entries = _zip_entries(data, limit) if data.startswith(b"PK") else _tar_entries(data, limit)
    return safe_tree(entries, limit)


def _tar_entries(data: bytes, limit: int) -> Iterator[tuple[str, File]]:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            check_size_limit(limit, member.size)
            if member.issym():
                yield member.name, File(os.fsencode(member.linkname), SYMLINK)
            elif (member.isfile() or member.islnk()) and (stream := archive.extractfile(member)):
                yield member.name, File(stream.read(), regular_mode(member.mode))


def _zip_entries(data: bytes, limit: int) -> Iterator[tuple[str, File]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            check_size_limit(limit, member.file_size)
            if not member.is_dir():
                yield member.filename, File(archive.read(member), regular_mode(member.external_attr >> 16))


def make_archive(tree: Tree) -> bytes:
    """Pack the tree into a tar file. The same tree always gives the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, file in sorted(tree.items()):
            member = tarfile.TarInfo(path)
            member.mtime = _FIXED_TIME
            if file.mode == SYMLINK:
                member.type = tarfile.SYMTYPE
                member.linkname = os.fsdecode(file.data)
                member.mode = 0o777
                archive.addfile(member)
            else:
                member.size = len(file.data)
                member.mode = file.mode & 0o777
                archive.addfile(member, io.BytesIO(file.data))
    return buffer.getvalue()


def read_folder(root: Path) -> Iterator[tuple[str, File]]:
    """Yield every file and link below `root` with its relative path, following no link. A missing folder is empty."""
    for folder, subfolders, names in os.walk(root):
        for name in [*subfolders, *names]:
            path = Path(folder, name)
            if path.is_symlink():
                yield path.relative_to(root).as_posix(), File(os.fsencode(os.readlink(path)), SYMLINK)
            elif path.is_file():
                yield path.relative_to(root).as_posix(), File(path.read_bytes(), regular_mode(path.stat().st_mode))


def write_tree(tree: Tree, root: Path) -> None:
    """Write the tree into an empty folder, readable by the sandbox's user whatever the umask."""
    for folder in sorted({"", *(folder for path in tree for folder in folders_of(path))}):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder).chmod(0o755)
    links_last = sorted(tree, key=lambda path: (tree[path].mode == SYMLINK, path))
    for path in links_last:
        file, target = tree[path], root / path
        if file.mode == SYMLINK:
            target.symlink_to(os.fsdecode(file.data))
        else:
            target.write_bytes(file.data)
            target.chmod(file.mode & 0o777)
            os.utime(target, (_FIXED_TIME, _FIXED_TIME))
