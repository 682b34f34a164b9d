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
from swe_flywheel.infra.home_folder import USE_LOCK, claim
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.protocol import Limits, Sandbox
from swe_flywheel.infra.sandbox.selection import open_sandbox
from swe_flywheel.infra.settings.schema import Settings
from swe_flywheel.infra.storage.blobs import Blobs, open_blobs
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import without_credentials

PARTIAL = ".flywheel.partial"
"""The end of the name of a folder that is half written or half removed. It names us, so no user's folder has it."""


class Home:
    """Pickles as a path and settings, so that it can be sent to a worker.

    Only the coordinator uses `store`. Workers use `blobs` and `sandbox`, and return records.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path.expanduser().resolve()
        self.settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return Home, (self.path, self.settings)

    def folder(self, *parts: str) -> Path:
        path = self.path.joinpath(*parts)
        try:
            claim(self.path)
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if is_full_disk(error):
                raise
            raise InputError(f"cannot use {self.path} as a home: {error.strerror}; choose another --home") from error
        return path

    @cached_property
    def store(self) -> Store:
        PrefectServer(self.path).end_if_open()
        client = stable_id(platform.node(), str(self.path))
        store = Store(self.settings.store.url or self.folder() / "store.db", client=client)
        if self.settings.store.blobs:
            open_blobs(self.settings.store.blobs).sign(self.store_name)
        return store

    @property
    def store_name(self) -> str:
        url = self.settings.store.url
        return without_credentials(url).partition("?")[0] if url else f"{platform.node()}:{self.path}/store.db"

    @cached_property
    def blobs(self) -> Blobs:
        _use_lock(self.folder())
        return open_blobs(self.settings.store.blobs or str(self.folder("blobs")))

    @contextmanager
    def to_itself(self) -> Iterator[bool]:
        """Whether no other process has used the blobs. If so, any that comes waits until the end."""
        descriptor = _use_lock(self.folder())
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
        return open_sandbox(self.folder(), self.settings.sandbox)

    def limits(self, cpu_seconds: float, wall_seconds: float) -> Limits:
        caps = self.settings.sandbox
        return Limits(cpu_seconds, wall_seconds, caps.memory_mb, caps.processes, caps.disk_mb)


@cache
def _use_lock(home: Path) -> int:
    """Shared, and held until the process ends."""
    descriptor = os.open(home / USE_LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def size_of(path: Path) -> int:
    """In bytes. What vanishes meanwhile counts for nothing."""
    total = 0
    for file in [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names] or [str(path)]:
        with suppress(FileNotFoundError):
            total += os.lstat(file).st_size
    return total


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `folder` once it is whole."""
    partial = folder.with_name(folder.name + PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(folder, ignore_errors=True)
        os.rename(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_whole(path: Path, data: bytes) -> None:
    """A reader never meets half of it, whoever else writes the same."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
