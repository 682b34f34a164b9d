"""Storing a large tree in parts, so that the trees of a repository's commits share all that they have in common.

A part holds the contents of neighbouring files, and an index lists each part's paths, modes and sizes. Whether a part
ends after a file depends on that file alone, so a change to the tree leaves the other parts as they were. A blob for
each file would share a little more, at thousands of requests for each tree in a remote store.
"""

import io
import json
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cachetools import LRUCache, cached

from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.storage.blobs import Blobs, Index

_PART_BYTES = 128 << 10
"""The usual size of a part. A file of this size has a part to itself."""
_COMPRESSION_LEVEL = 3
_THREADS = 8
_REMEMBERED_BYTES = 256 << 20

_Entries = list[tuple[str, File]]
_part_names = LRUCache[str, str](maxsize=1 << 15)
"""The blob of each part that this process has compressed, by the hash of its contents."""
_part_names_lock = threading.Lock()


def store_in_parts(blobs: Blobs, tree: Mapping[str, File]) -> str:
    """Save the parts that the store lacks and then the index, and return the index's name."""
    parts = list(_split(tree))
    with ThreadPoolExecutor(_THREADS) as pool:
        names = list(pool.map(partial(_store_part, blobs), parts))
    listings = [[(path, file.mode, len(file.data)) for path, file in part] for part in parts]
    return blobs.put(Index(names, zlib.compress(json.dumps(listings).encode())).encode())


def load_from_parts(blobs: Blobs, index: Index) -> dict[str, File]:
    """Read the tree that an index describes. Trees that have a part in common share its bytes in memory too."""
    listings = json.loads(zlib.decompress(index.data))
    sizes = [tuple(size for _, _, size in listing) for listing in listings]
    tree = {}
    with ThreadPoolExecutor(_THREADS) as pool:
        parts = pool.map(partial(_load_part, blobs), index.parts, sizes)
        for listing, contents in zip(listings, parts, strict=True):
            for (path, mode, _), data in zip(listing, contents, strict=True):
                tree[path] = File(data, mode)
    return tree


def _split(tree: Mapping[str, File]) -> Iterator[_Entries]:
    """Divide the sorted files into parts. Each file ends one with a chance set by its size, drawn from its path."""
    part: _Entries = []
    for path, file in sorted(tree.items()):
        if part and len(file.data) >= _PART_BYTES:
            yield part
            part = []
        part.append((path, file))
        draw = int(digest(path.encode(errors="surrogatepass"))[:8], 16) % _PART_BYTES
        if draw < len(file.data):
            yield part
            part = []
    if part:
        yield part


def _store_part(blobs: Blobs, part: _Entries) -> str:
    """Save a part and return its name. One that is stored already is not compressed again, if this process knows it."""
    contents = b"".join(file.data for _, file in part)
    key = digest(contents)
    with _part_names_lock:
        name = _part_names.get(key)
    if name is None or not blobs.is_intact(name):
        name = blobs.put(zlib.compress(contents, _COMPRESSION_LEVEL))
        with _part_names_lock:
            _part_names[key] = name
    return name


@cached(LRUCache(_REMEMBERED_BYTES, getsizeof=lambda contents: sum(map(len, contents)) + 1024), lock=threading.Lock())
def _load_part(blobs: Blobs, name: str, sizes: Sequence[int]) -> list[bytes]:
    stream = io.BytesIO(zlib.decompress(blobs.get(name)))
    return [stream.read(size) for size in sizes]
