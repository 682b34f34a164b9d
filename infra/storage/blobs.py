"""Content-addressed bytes, on any file system that fsspec knows."""

import errno
import json
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import fsspec

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.text import one_line, without_credentials

_STORES_FOLDER = "flywheel-stores"
_NOTES_FOLDER = "flywheel-notes"
_ATOMIC_PROTOCOLS = {"s3", "gs", "abfs"}
"""An object there appears whole or not at all."""
_RESTORE_ADVICE = "import or mine its task again, or restore the home"
_INDEX_MARK = b"\xff\0flywheel index\n"
_INDEX = re.compile(re.escape(_INDEX_MARK) + rb"((?:[0-9a-f]{64} )*)\n")
_THREADS = 8


class Index(NamedTuple):
    """A blob that is of no use without other blobs, which no record names."""

    parts: list[str]
    data: bytes

    def encode(self) -> bytes:
        """Return the blob's bytes."""
        return _INDEX_MARK + "".join(f"{name} " for name in self.parts).encode() + b"\n" + self.data


def decode_index(blob: bytes) -> Index | None:
    """Read a blob as an index, or return None if it is an ordinary one."""
    header = _INDEX.match(blob)
    return Index(header[1].decode().split(), blob[header.end() :]) if header else None


def blob_names_in(text: str) -> set[str]:
    """Return every word in a record's JSON that could be the name of a blob."""
    return set(re.findall(r"\b[0-9a-f]{64}\b", text))


@cache
def open_blobs(url: str) -> "Blobs":
    """Open the blobs at a path or URL. Each location has one object, so caches of what it holds are shared."""
    return Blobs(url)


class Blobs:
    """Immutable byte strings, each named by its SHA-256."""

    def __init__(self, url: str) -> None:
        self._root: str
        self._shown_name = without_credentials(url)
        try:
            if "://" in url:
                self._fs, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
            else:  # A plain path is not parsed, since fsspec would read `::` in it as a chain of file systems.
                self._fs = fsspec.filesystem("file")
                self._root = url
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open store.blobs: {error}", advice="for S3, pip install '.[cluster]'") from None
        self._is_local = "file" in self._fs.protocol
        self._is_atomic = not _ATOMIC_PROTOCOLS.isdisjoint(self._fs.protocol)

    def put(self, data: bytes) -> str:
        """Store the bytes and return their name. A damaged blob of that name is replaced."""
        name = digest(data)
        if self._read(name) != data:
            with self._outages_as_os_errors():
                self._write(self._path(name), data)
        return name

    def _write(self, path: str, data: bytes) -> None:
        if self._is_atomic:
            self._fs.pipe_file(path, data)
            return
        self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        # A reader must never meet half a blob, so it gets its name last.
        partial = f"{path}.{uuid.uuid4().hex}"
        try:
            self._fs.pipe_file(partial, data)
            self._fs.mv(partial, path)
        except OSError:
            with suppress(OSError):
                self._fs.rm_file(partial)
            raise

    def has(self, name: str) -> bool:
        """Return whether a blob exists, without checking its bytes."""
        with self._outages_as_os_errors():
            return bool(self._fs.exists(self._path(name)))

    def is_intact(self, name: str) -> bool:
        """Return whether a blob exists and has the bytes that its name says, and so do its parts if it is an index."""
        data = self._read_intact(name)
        if data is None:
            return False
        if not (index := decode_index(data)):
            return True
        with ThreadPoolExecutor(_THREADS) as pool:
            return all(pool.map(lambda part: self._read_intact(part) is not None, index.parts))

    def parts_of(self, names: Iterable[str]) -> set[str]:
        """Return the parts of those blobs that are indexes. Of any other blob, only the first bytes are read."""
        with ThreadPoolExecutor(_THREADS) as pool:
            return {part for parts in pool.map(self._parts, names) for part in parts}

    def _parts(self, name: str) -> list[str]:
        is_empty = name == digest(b"")  # An object store refuses to read a range of that.
        if is_empty or self._read(name, len(_INDEX_MARK)) != _INDEX_MARK:
            return []
        index = decode_index(self._read(name) or b"")
        return index.parts if index else []

    def get(self, name: str) -> bytes:
        """Return a blob's bytes. Raise if it is missing or damaged."""
        if (data := self._read(name)) is None:
            raise FlywheelError(f"blob {name} is missing from {self._shown_name}", advice=_RESTORE_ADVICE)
        if digest(data) != name:
            raise FlywheelError(f"blob {name} in {self._shown_name} is damaged", advice=_RESTORE_ADVICE)
        return data

    def _read_intact(self, name: str) -> bytes | None:
        data = self._read(name)
        return data if data is not None and digest(data) == name else None

    def _read(self, name: str, length: int | None = None) -> bytes | None:
        with self._outages_as_os_errors(), suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(self._path(name), end=length))
        return None

    def listing(self) -> list[tuple[str, int]]:
        """List the path and size of each blob, whole or half written. Other files there are not ours."""
        with self._outages_as_os_errors():
            entries = self._fs.find(self._root, maxdepth=2, detail=True)
        blob_path = re.compile(rf"{re.escape(self._root)}/([0-9a-f]{{2}})/\1[0-9a-f]{{62}}(\.[0-9a-f]{{32}})?")
        return [(path, entry["size"]) for path, entry in entries.items() if blob_path.fullmatch(path)]

    def register_store(self, store: str) -> None:
        """Record that this store's records name blobs here, so that no other store's `gc` removes them."""
        path = f"{self._root}/{_STORES_FOLDER}/{stable_id(store)}"
        with self._outages_as_os_errors():
            if not self._fs.exists(path):
                self._write(path, store.encode())

    def registered_stores(self) -> dict[str, str]:
        """Return each store that keeps its blobs here, with the path of the file that records it."""
        with self._outages_as_os_errors():
            return {self._fs.cat_file(path).decode(): path for path in self._fs.find(f"{self._root}/{_STORES_FOLDER}")}

    def put_note(self, name: str, text: bytes) -> None:
        """Leave a note under a name of one's choice, where every home and worker that shares these blobs sees it."""
        with self._outages_as_os_errors():
            self._write(f"{self._root}/{_NOTES_FOLDER}/{name}", text)

    def has_note(self, name: str) -> bool:
        """Return whether anyone has left a note of this name."""
        with self._outages_as_os_errors():
            return bool(self._fs.exists(f"{self._root}/{_NOTES_FOLDER}/{name}"))

    def remove(self, paths: Sequence[str]) -> None:
        """Delete files by the paths that `listing` gave."""
        with self._outages_as_os_errors():
            for path in paths:
                self._fs.rm_file(path)

    @contextmanager
    def _outages_as_os_errors(self) -> Iterator[None]:
        """Raise a remote store's failure as `OSError`, like a full disk, so that no stage blames it on one task."""
        try:
            yield
        except Exception as error:
            if self._is_local or isinstance(error, FlywheelError):
                raise
            raise OSError(errno.EIO, f"cannot use the blob store {self._shown_name}: {one_line(str(error))}") from error

    def put_json(self, document: object) -> str:
        """Store a document as compressed JSON, and return its name."""
        return self.put(zlib.compress(json.dumps(document).encode()))

    def get_json(self, name: str) -> Any:
        """Load a document that `put_json` stored."""
        return json.loads(zlib.decompress(self.get(name)))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name[:2]}/{name}"
