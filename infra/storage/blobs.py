"""Content-addressed bytes, on any file system that fsspec knows."""

import errno
import json
import re
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import fsspec

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.text import one_line, without_credentials

_STORES = "flywheel-stores"
_ATOMIC = {"s3", "gs", "abfs"}
"""An object there appears whole or not at all."""
_MEND = "import or mine its task again, or restore the home"


def names_in(text: str) -> set[str]:
    """All that could name a blob in a record's JSON."""
    return set(re.findall(r"\b[0-9a-f]{64}\b", text))


@cache
def open_blobs(url: str) -> "Blobs":
    """One object per location, so that caches of what was loaded from it are shared."""
    return Blobs(url)


class Blobs:
    def __init__(self, url: str) -> None:
        self._root: str
        self._shown = without_credentials(url)
        try:
            # A plain path is not parsed, since fsspec would read `::` in it as a chain of file systems.
            self._fs, self._root = (
                fsspec.url_to_fs(url, use_listings_cache=False) if "://" in url else (fsspec.filesystem("file"), url)
            )
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open store.blobs: {error}; for S3, pip install '.[cluster]'") from None
        self._is_local, self._is_atomic = "file" in self._fs.protocol, not _ATOMIC.isdisjoint(self._fs.protocol)

    def put(self, data: bytes) -> str:
        """Store the bytes and return their name. A damaged blob of that name is replaced."""
        name = digest(data)
        if self._read(name) != data:
            with self._naming_failures():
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
        with self._naming_failures():
            return bool(self._fs.exists(self._path(name)))

    def is_whole(self, name: str) -> bool:
        """Whether the blob is there, with the bytes that its name says."""
        return (data := self._read(name)) is not None and digest(data) == name

    def get(self, name: str) -> bytes:
        if (data := self._read(name)) is None:
            raise FlywheelError(f"blob {name} is missing from {self._shown}; {_MEND}")
        if digest(data) != name:
            raise FlywheelError(f"blob {name} in {self._shown} is damaged; {_MEND}")
        return data

    def _read(self, name: str) -> bytes | None:
        with self._naming_failures(), suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(self._path(name)))
        return None

    def listing(self) -> list[tuple[str, int]]:
        """The path and size of each blob, and of each that was half written. Nothing else there is ours."""
        with self._naming_failures():
            found = self._fs.find(self._root, maxdepth=2, detail=True)
        ours = re.compile(rf"{re.escape(self._root)}/([0-9a-f]{{2}})/\1[0-9a-f]{{62}}(\.[0-9a-f]{{32}})?")
        return [(path, about["size"]) for path, about in found.items() if ours.fullmatch(path)]

    def sign(self, store: str) -> None:
        """Note that this store's records name blobs here."""
        with self._naming_failures():
            if not self._fs.exists(path := f"{self._root}/{_STORES}/{stable_id(store)}"):
                self._write(path, store.encode())

    def signers(self) -> dict[str, str]:
        """Each store that has signed, with the file that says so."""
        with self._naming_failures():
            return {self._fs.cat_file(path).decode(): path for path in self._fs.find(f"{self._root}/{_STORES}")}

    def remove(self, paths: Sequence[str]) -> None:
        with self._naming_failures():
            for path in paths:
                self._fs.rm_file(path)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        """An outage is an `OSError`, as a full disk is, so that no stage takes it for a fault of one task."""
        try:
            yield
        except Exception as error:
            if self._is_local or isinstance(error, FlywheelError):
                raise
            raise OSError(errno.EIO, f"cannot use the blob store {self._shown}: {one_line(str(error))}") from error

    def put_json(self, document: object) -> str:
        return self.put(zlib.compress(json.dumps(document).encode()))

    def get_json(self, name: str) -> Any:
        return json.loads(zlib.decompress(self.get(name)))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name[:2]}/{name}"
