"""Lower layers: large sets of files that are written to disk once, and that many commands' own files are laid over.

A command sees none of a layer but the files that it was given: the supervisor removes the others from the overlay
before the command starts, and the layer itself is mounted nowhere in the sandbox.

Layers belong to one process, which holds their contents in memory, so nothing that was read from disk is trusted.
"""

import atexit
import fcntl
import itertools
import os
import re
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from cachetools import cached

from swe_flywheel.infra.sandbox.inside.supervisor import LAYERED_FOLDERS, LOWER_LAYER
from swe_flywheel.infra.sandbox.protocol import SYMLINK, USER_ID, Command, File

_LAYERED_PREFIXES = tuple(f"{folder}/" for folder in LAYERED_FOLDERS)
_FOLDER = "running/layers"
_BYTES_PER_FILE = 32 << 10
"""Copying this many bytes costs about as much as making a file. Costs are counted in files."""
_SMALLEST_COST = 1000
"""Files that cost less are copied for each command."""
_ORDINARY_COST = 100
"""That of a patch and a request, which no layer could save."""
_MOST_LAYERS = 16
_MOST_BYTES = 1 << 30
_SAMPLED_FILES = 200


@dataclass(eq=False)
class _Layer:
    """A folder on disk, and the files that it holds."""

    folder: Path
    files: Mapping[str, File]
    size: int
    users: int = 0
    waste: int = 0
    """What the commands that differ much from it have cost."""
    is_written: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


class Layers:
    """The layers that this process keeps in one home. The least recently used make room for new ones."""

    def __init__(self, home: Path) -> None:
        self.is_usable = True
        """False once the kernel or the home's file system has refused an overlay."""
        self._home = home
        self._folder: Path | None = None
        self._layers: list[_Layer] = []
        self._lock = threading.Lock()

    @contextmanager
    def laid_over(self, command: Command) -> Iterator[Command | None]:
        """Yield the command as its differences from a layer at `LOWER_LAYER`, or None if its files are to be copied."""
        if not (command.may_share_files and self.is_usable) or _cost(command.files.values()) < _SMALLEST_COST:
            yield None
            return
        try:
            layer, relative = self._acquire(command)
        except OSError:
            yield None
            return
        try:
            yield replace(relative, read_only={**command.read_only, LOWER_LAYER: layer.folder})
        finally:
            self._release(layer)

    def _acquire(self, command: Command) -> tuple[_Layer, Command]:
        """Find or write a layer for a command, and keep it until `_release`. Return the command's differences too."""
        with self._lock:
            layer, relative = self._nearest(command) or self._add(command)
            layer.users += 1
            self._layers.remove(layer)
            self._layers.append(layer)
            evicted = self._evict()
        for folder in evicted:
            shutil.rmtree(folder, ignore_errors=True)
        try:
            with layer.lock:
                if not layer.is_written:
                    _write_layer(layer.files, layer.folder)
                    layer.is_written = True
            layer.folder.stat()  # Someone may have deleted it.
        except OSError:
            with self._lock, suppress(ValueError):
                self._layers.remove(layer)
            raise
        return layer, relative

    def _release(self, layer: _Layer) -> None:
        with self._lock:
            layer.users -= 1

    def _nearest(self, command: Command) -> tuple[_Layer, Command] | None:
        """Return the layer that is most like the command's files, unless a new one would be cheaper.

        That is so if half of the files differ, or once the differences have cost twice as much as all the files.
        """
        if not self._layers:
            return None
        files = command.files
        step = len(files) // _SAMPLED_FILES + 1
        sample = list(itertools.islice(files.items(), 0, None, step))

        def estimated_differences(layer: _Layer) -> int:
            shared = step * sum(layer.files.get(path) == file for path, file in sample)
            return len(files) + len(layer.files) - 2 * shared

        layer = min(reversed(self._layers), key=estimated_differences)
        relative = relative_to(layer.files, command)
        cost = _cost(relative.files.values()) + len(relative.removed)
        whole_cost = _cost(files.values())
        if cost > _ORDINARY_COST:
            layer.waste += cost
            if 2 * cost > whole_cost or layer.waste > 2 * whole_cost:
                layer.waste = 0
                return None
        return layer, relative

    def _add(self, command: Command) -> tuple[_Layer, Command]:
        """Add a layer with the command's files, which is yet to be written."""
        self._folder = self._folder or _claim_folder(self._home)
        files = layered_files(command)
        layer = _Layer(self._folder / uuid.uuid4().hex, files, sum(len(file.data) for file in files.values()))
        self._layers.append(layer)
        return layer, relative_to(files, command)

    def _evict(self) -> list[Path]:
        """Drop unused layers, oldest first, until the rest are within the bounds. Return their folders."""
        evicted = []
        for layer in [layer for layer in self._layers if not layer.users]:
            if len(self._layers) <= _MOST_LAYERS and sum(kept.size for kept in self._layers) <= _MOST_BYTES:
                break
            self._layers.remove(layer)
            evicted.append(layer.folder)
        return evicted


@cached({}, lock=threading.Lock())
def layers_of(home: Path) -> Layers:
    """Return this process's layers in a home. All threads and interpreters share them."""
    return Layers(home)


def layered_files(command: Command) -> dict[str, File]:
    """Return those of a command's files that a lower layer can hold."""
    return {path: file for path, file in command.files.items() if path.startswith(_LAYERED_PREFIXES)}


def relative_to(lower: Mapping[str, File], command: Command) -> Command:
    """Return the command with only the files that differ from a lower layer's, and with those to remove from it."""
    changed = {path: file for path, file in command.files.items() if lower.get(path) != file}
    removed = [path for path in lower if path in changed or path not in command.files]
    return replace(command, files=changed, removed=[*command.removed, *removed])


def abandoned_layers(home: Path) -> Iterator[Path]:
    """Yield the folders of layers whose process was killed."""
    for folder in (home / _FOLDER).glob("*"):
        if re.fullmatch("[0-9a-f]{32}", folder.name) and folder.is_dir() and not folder.is_symlink():
            try:
                os.close(_lock_folder(folder, fcntl.LOCK_NB))
            except OSError:
                continue
            yield folder


def _cost(files: Iterable[File]) -> int:
    sizes = [len(file.data) for file in files]
    return len(sizes) + sum(sizes) // _BYTES_PER_FILE


def _lock_folder(folder: Path, flags: int = 0) -> int:
    """Lock a folder, and return the descriptor whose closing unlocks it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _claim_folder(home: Path) -> Path:
    """Make a private folder that is locked until this process ends and removes it. Remove the abandoned ones."""
    folder = home / _FOLDER / uuid.uuid4().hex
    folder.parent.mkdir(parents=True, exist_ok=True)
    guard = _lock_folder(folder.parent)  # Or another process could take ours for abandoned before it is locked.
    try:
        for abandoned in abandoned_layers(home):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder.mkdir(mode=0o700)
        _lock_folder(folder)
    finally:
        os.close(guard)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _write_layer(files: Mapping[str, File], root: Path) -> None:
    """Write files under `root` as the supervisor would, or else nothing. No path may lead out, by `..` or by a link."""
    if any(os.path.normpath(path) != path for path in files):
        raise OSError("a path is not in its plain form")
    folders = {"", *LAYERED_FOLDERS}
    for path in files:
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    owner = USER_ID if os.geteuid() == 0 else -1  # Any other user is the sandbox's user already.
    try:
        # With every folder made first, a link that stands in a folder's place fails and is never followed.
        for folder in sorted(folders):
            os.mkdir(target := f"{root}{folder}")
            os.chmod(target, 0o755)
            os.chown(target, owner, owner)
        for path, file in files.items():
            _write_file(f"{root}{path}", file, owner)
    except OSError:
        shutil.rmtree(root, ignore_errors=True)
        raise


def _write_file(path: str, file: File, owner: int) -> None:
    if file.mode == SYMLINK:
        os.symlink(file.data, path)
        os.lchown(path, owner, owner)
        return
    with open(path, "xb") as stream:
        stream.write(file.data)
        os.fchmod(stream.fileno(), file.mode & 0o755)
        os.fchown(stream.fileno(), owner, owner)
