"""Content-addressed bytes, on any file system that fsspec knows."""

import json
import re
import uuid
import zlib
from functools import cache
from typing import Any

import fsspec

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import digest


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
        # A plain path is not parsed, since fsspec would read `::` in it as a chain of file systems.
        self._fs, self._root = fsspec.url_to_fs(url) if "://" in url else (fsspec.filesystem("file"), url)

    def put(self, data: bytes) -> str:
        name = digest(data)
        path = self._path(name)
        if not self._fs.exists(path):
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            # A reader must never meet half a blob, so it gets its name last.
            partial = f"{path}.{uuid.uuid4().hex}"
            self._fs.pipe_file(partial, data)
            self._fs.mv(partial, path)
        return name

    def has(self, name: str) -> bool:
        return bool(self._fs.exists(self._path(name)))

    def get(self, name: str) -> bytes:
        try:
            data: bytes = self._fs.cat_file(self._path(name))
        except FileNotFoundError:
            raise FlywheelError(f"blob {name} is missing from {self._root}; restore the home") from None
        if digest(data) != name:
            raise FlywheelError(f"blob {name} in {self._root} is damaged; restore the home")
        return data

    def put_json(self, document: object) -> str:
        return self.put(zlib.compress(json.dumps(document).encode()))

    def get_json(self, name: str) -> Any:
        return json.loads(zlib.decompress(self.get(name)))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name[:2]}/{name}"
