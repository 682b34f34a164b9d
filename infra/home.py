"""A home: the folder that holds all state, and the services that are opened on it."""

import fcntl
import os
import platform
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from swe_flywheel.infra.errors import InputError, is_full_disk
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home_folder import USE_LOCK, ensure_home
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.protocol import Limits, Sandbox
from swe_flywheel.infra.sandbox.selection import open_sandbox
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.storage.blobs import Blobs, open_blobs
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import without_credentials

PARTIAL = ".flywheel.partial"
"""The end of the name of a folder that is half written or half removed. It names us, so no user's folder has it."""


class Home:
    """A home's folder and settings, with its store, blobs and sandbox, each opened on first use.

    It pickles as a path and settings, so that it can be sent to a worker. Only the coordinator uses `store`. Workers
    use `blobs` and `sandbox`, and return records.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path.expanduser().resolve()
        self.settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return Home, (self.path, self.settings)

    def folder(self, *parts: str) -> Path:
        """Return a folder inside the home, creating both if need be."""
        path = self.path.joinpath(*parts)
        try:
            ensure_home(self.path)
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if is_full_disk(error):
                raise
            raise InputError(
                f"cannot use {self.path} as a home: {error.strerror}", advice="choose another --home"
            ) from error
        return path

    @cached_property
    def store(self) -> Store:
        """The store of records. Opening it also ends an idle Prefect server of this home that asks for no login."""
        PrefectServer(self.path).end_if_open()
        client = stable_id(platform.node(), str(self.path))
        store = Store(self.settings.store.url or self.folder() / "store.db", client=client)
        if self.settings.store.blobs:
            open_blobs(self.settings.store.blobs).register_store(self.store_name)
        return store

    @property
    def store_name(self) -> str:
        """A name that tells this store from any other, and holds no login."""
        url = self.settings.store.url
        return without_credentials(url).partition("?")[0] if url else f"{platform.node()}:{self.path}/store.db"

    @cached_property
    def blobs(self) -> Blobs:
        """The blob store. Using it takes the home's shared lock, so that `gc` removes no blob from under us."""
        _hold_use_lock(self.folder())
        return open_blobs(self.settings.store.blobs or str(self.folder("blobs")))

    @contextmanager
    def try_exclusive_use(self) -> Iterator[bool]:
        """Try to lock the home against other processes, and yield whether that worked.

        It fails while another process that has used the blobs is alive. If it works, newcomers wait for the block.
        """
        descriptor = _hold_use_lock(self.folder())
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    @cached_property
    def sandbox(self) -> Sandbox:
        """The home's sandbox."""
        return open_sandbox(self.folder(), self.settings.sandbox)

    def limits(self, cpu_seconds: float, wall_seconds: float) -> Limits:
        """Return limits with these times, and the memory, processes and disk space that the settings give."""
        sandbox = self.settings.sandbox
        return Limits(cpu_seconds, wall_seconds, sandbox.memory_mb, sandbox.processes, sandbox.disk_mb)


@cache
def _hold_use_lock(home: Path) -> int:
    """Take the home's shared lock until the process ends, and return its descriptor."""
    descriptor = os.open(home / USE_LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def size_of(path: Path) -> int:
    """Return the size of a file or folder in bytes. What vanishes meanwhile counts for nothing."""
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    total = 0
    for file in files or [str(path)]:
        with suppress(FileNotFoundError):
            total += os.lstat(file).st_size
    return total


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `folder` if the block ends without an error."""
    partial = folder.with_name(folder.name + PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(folder, ignore_errors=True)
        os.rename(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file atomically, so that a reader never sees half of it, whoever else writes the same path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
