"""File trees as values: bytes in memory, with no history, times or owners."""

import io
import json
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath

from swe_flywheel.environments.guest.rules.paths import PATHS_REMEMBERED as PATHS_REMEMBERED
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.storage.blobs import Blobs

_LONGEST_NAME, _LONGEST_PATH = 255, 1024
Tree = Mapping[str, File]
Changes = Mapping[str, File | None]
"""New contents by path. `None` deletes."""

MAX_TREE_BYTES = 256 << 20
_FIXED_TIME = 946684800  # One time for all files, so that none stands out as the changed one.


def changes_between(old: Tree, new: Tree) -> dict[str, File | None]:
    changed = [*(path for path, file in new.items() if old.get(path) != file), *(old.keys() - new.keys())]
    return {path: new.get(path) for path in sorted(changed)}


def with_changes(tree: Tree, changes: Changes) -> dict[str, File]:
    """The changed tree. A new file displaces a folder of its name, or a file that is its folder."""
    added = {path: file for path, file in changes.items() if file is not None}
    if not tree or added.keys() <= tree.keys():
        return {path: file for path, file in tree.items() if path not in changes} | added
    needed = {folder for path in added for folder in folders_of(path)}
    return {
        path: file
        for path, file in tree.items()
        if path not in changes and path not in needed and added.keys().isdisjoint(folders_of(path))
    } | added


@lru_cache(maxsize=PATHS_REMEMBERED)
def folders_of(path: str) -> tuple[str, ...]:
    return tuple(path[:index] for index, character in enumerate(path) if character == "/")


def content(tree: Changes, path: str) -> bytes:
    """A regular file's bytes, and none for anything else."""
    file = tree.get(path)
    return file.data if file and file.mode != SYMLINK else b""


def tree_digest(tree: Tree) -> str:
    return digest(_serialise(tree))


def store_tree(blobs: Blobs, tree: Tree) -> str:
    return blobs.put(zlib.compress(_serialise(tree)))


@lru_cache(maxsize=16)
def load_tree(blobs: Blobs, name: str) -> Tree:
    stream = io.BytesIO(zlib.decompress(blobs.get(name)))
    return {path: File(stream.read(size), mode) for path, mode, size in json.loads(stream.readline())}


def _serialise(tree: Tree) -> bytes:
    files = sorted(tree.items())
    listing = json.dumps([(path, file.mode, len(file.data)) for path, file in files])
    return b"".join([listing.encode(), b"\n", *(file.data for _, file in files)])


def regular_mode(permissions: int) -> int:
    return 0o100755 if permissions & 0o100 else 0o100644


def checked(entries: Iterable[tuple[str, File]], limit: int = MAX_TREE_BYTES) -> dict[str, File]:
    """A tree of the entries that stay inside it, so that writing it can never follow a link out."""
    tree, size = {}, 0
    for name, file in entries:
        size += len(file.data)
        refuse_past(limit, size)
        path = PurePosixPath(name)
        if path.parts and not path.is_absolute() and not {"..", ".git"} & set(map(str.lower, path.parts)):
            tree[str(path)] = file
    names = set(map(str.casefold, tree))
    return {path: file for path, file in tree.items() if names.isdisjoint(folders_of(path.casefold()))}


def refuse_past(limit: int, size: int) -> None:
    if size > limit:
        raise InputError(f"the files are larger than the limit of {limit >> 20} MB; mine a subfolder")


def read_archive(data: bytes, limit: int = MAX_TREE_BYTES) -> dict[str, File]:
    return checked((_zip_entries if data.startswith(b"PK") else _tar_entries)(data, limit), limit)


def _tar_entries(data: bytes, limit: int) -> Iterable[tuple[str, File]]:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            refuse_past(limit, member.size)
            if member.issym():
                yield member.name, File(os.fsencode(member.linkname), SYMLINK)
            elif (member.isfile() or member.islnk()) and (stream := archive.extractfile(member)):
                yield member.name, File(stream.read(), regular_mode(member.mode))


def _zip_entries(data: bytes, limit: int) -> Iterable[tuple[str, File]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            refuse_past(limit, member.file_size)
            if not member.is_dir():
                yield member.filename, File(archive.read(member), regular_mode(member.external_attr >> 16))


def read_folder(root: Path) -> Iterator[tuple[str, File]]:
    """All of it, following no link. A folder that is not there is empty."""
    for folder, children, names in os.walk(root):
        for path in (Path(folder, name) for name in [*children, *names]):
            if path.is_symlink():
                yield path.relative_to(root).as_posix(), File(os.fsencode(os.readlink(path)), SYMLINK)
            elif path.is_file():
                yield path.relative_to(root).as_posix(), File(path.read_bytes(), regular_mode(path.stat().st_mode))


def make_archive(tree: Tree) -> bytes:
    """A tar file, the same for the same tree."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, file in sorted(tree.items()):
            member = tarfile.TarInfo(path)
            member.mtime, member.mode = _FIXED_TIME, file.mode & 0o777
            if file.mode == SYMLINK:
                member.type, member.linkname, member.mode = tarfile.SYMTYPE, os.fsdecode(file.data), 0o777
                archive.addfile(member)
            else:
                member.size = len(file.data)
                archive.addfile(member, io.BytesIO(file.data))
    return buffer.getvalue()


def under(folder: str, tree: Tree) -> dict[str, File]:
    return {f"{folder}/{path}": file for path, file in tree.items()}


def subtree(tree: Tree, folder: str) -> dict[str, File]:
    prefix = f"{folder}/" if folder else ""
    return {path.removeprefix(prefix): file for path, file in tree.items() if path.startswith(prefix)}


def write_tree(tree: Tree, root: Path) -> None:
    """Write into an empty folder, readable by the sandbox's user whatever the umask."""
    for folder in sorted({"", *(folder for path in tree for folder in folders_of(path))}):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder).chmod(0o755)
    for path, file in sorted(tree.items(), key=lambda item: (item[1].mode == SYMLINK, item[0])):
        if file.mode == SYMLINK:
            (root / path).symlink_to(os.fsdecode(file.data))
        else:
            (root / path).write_bytes(file.data)
            (root / path).chmod(file.mode & 0o777)
            os.utime(root / path, (_FIXED_TIME, _FIXED_TIME))


def can_be_written(path: str, file: File | None) -> bool:
    """Otherwise a sandbox would fail to start, and a failed attempt would pass for our error."""
    names = [os.fsencode(path), *([file.data] if file and file.mode == SYMLINK else [])]
    fits = all(0 < len(name) <= _LONGEST_PATH and b"\0" not in name for name in names)
    return fits and max(map(len, names[0].split(b"/"))) <= _LONGEST_NAME
