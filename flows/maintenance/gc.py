"""Freeing what we made and nothing refers to. A home may also hold the user's files, which are never touched."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from swe_flywheel.environments.records import MiningAttempt, Publication, Task
from swe_flywheel.infra.errors import FlywheelError, is_full_disk
from swe_flywheel.infra.home import PARTIAL, Home, size_of
from swe_flywheel.infra.storage.blobs import names_in
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.records import Checkpoint

_ID = "[0-9a-f]{16}"
_TEMPORARY = "tmp[a-z0-9_]{8}"
_MODEL = r"[\w.-]+\.(json|safetensors|jinja|model|tiktoken)|(merges|vocab)\.txt"
_STEPS = rf"\d+(/(COMPLETE|optimiser\.pt|README\.md|draft|(draft/)?({_MODEL}|optimiser\.pt)))?"
_UNFINISHED = {
    "builds": (rf"{_ID}-{_ID}\.partial", None),
    "checkpoints": (rf"{_ID}\.partial", None),
    "drafts": (rf"{_ID}-\d+\.partial", None),
    "sources": (r".+-\d.*\.partial", "sdist|date"),
    "datasets": (r".+\.partial", r"data(/\w+-00000-of-00001\.parquet)?"),
    "converted": (_TEMPORARY, rf"{_TEMPORARY}(/({_MODEL}))?"),
}
"""What a killed command leaves without `PARTIAL` in its name: by parent, patterns for the name and each path inside."""


def collect_garbage(home: Home, dry_run: bool) -> dict[str, Any]:
    """A command writes a blob before the record that names it, so none may be at work meanwhile."""
    with home.to_itself() as alone:
        if not alone:
            raise FlywheelError("another command is using this home; run `flywheel gc` when it has ended")
        local = home.path / "store.db"
        store = _readable(lambda: home.store, None if home.settings.store.url else local)
        named = {name for body in store.bodies() for name in names_in(body)}
        notes = filter(Path.is_file, home.path.glob("cache/distrusted/*"))
        named.update(*(names_in(note.read_text(errors="replace")) for note in notes))
        blobs = [(path, size) for path, size in home.blobs.listing() if path.rpartition("/")[2] not in named]
        paths = {path: size_of(path) for path in (*_unfinished(home.path, store), *_unused(home.path, store))}
        if blobs:
            _require_unshared(home, store)
        if blobs or paths:
            _require_own_store(home, store, local)
        if not dry_run:
            home.blobs.remove([path for path, _ in blobs])
            for path in paths:
                _remove(path)
    freed = sum(size for _, size in blobs) + sum(paths.values())
    return {
        "blobs": len(blobs),
        "folders": sorted(str(path.relative_to(home.path)) for path in paths),
        "bytes": freed,
        "dry_run": dry_run,
    }


def _readable(opened: Callable[[], Store], file: Path | None) -> Store:
    """The store, also on a disk so full that SQLite cannot open its `file` in the usual way."""
    try:
        opened().count(Task)
        return opened()
    except OSError as error:
        if not (is_full_disk(error) and file and file.exists()):
            raise
        return Store(file, without_writing=True)


def _require_own_store(home: Home, store: Store, local: Path) -> None:
    """Judged by another store than the one that they were written with, all of a home's files would be garbage."""
    if not (store.count(MiningAttempt) or store.count(Task)):
        raise FlywheelError("the store is empty and the home is not, so nothing was freed; is store.url set as it was?")
    if home.settings.store.url and local.exists() and _readable(lambda: Store(local), local).count(Task):
        raise FlywheelError(f"this home has tasks in {local} as well as store.url, so nothing was freed; use two homes")


def _require_unshared(home: Home, store: Store) -> None:
    """A blob that this store does not name may be another store's, or one that another home is about to record."""
    if store.has_other_clients():
        raise FlywheelError("another home has this store open; run `flywheel gc` when its commands have ended")
    for other, note in home.blobs.signers().items():
        if other != home.store_name:
            mend = f"if that one is gone, or is this one under another name, delete {note}"
            raise FlywheelError(f"the store {other} keeps its blobs in the same place, so nothing was freed; {mend}")


def _unfinished(home: Path, store: Store) -> Iterator[Path]:
    published = {home / "datasets" / name for name in store.tally(Publication, "set")}  # A set may have any name.
    for parent, (name, inside) in _UNFINISHED.items():
        found = {*_folders(home / parent, f".+{re.escape(PARTIAL)}"), *_folders(home / parent, name, inside)}
        yield from found - published
    for job in _folders(home / "jobs", _ID):
        yield from _folders(job, f"weights{re.escape(PARTIAL)}")


def _unused(home: Path, store: Store) -> Iterator[Path]:
    """A name like ours is not enough: a build has our stamp, and weights have the job that wrote them.

    The folder of a job that has not finished stays, so that it can resume.
    """
    environments = {task.environment for task in store.find(Task)}
    checkpoints = {checkpoint.id for checkpoint in store.find(Checkpoint)}
    jobs = {job.name for job in _folders(home / "jobs", _ID) if (job / "job.json").is_file()}
    unrecorded = jobs - checkpoints
    for build in _folders(home / "builds", f"{_ID}-{_ID}"):
        if build.name.partition("-")[0] not in environments and (build / "flywheel.stamp").is_file():
            yield build
    for weights in (*_folders(home / "checkpoints", _ID, _MODEL), *_folders(home / "drafts", rf"{_ID}-\d+", _MODEL)):
        if weights.name.partition("-")[0] in unrecorded:
            yield weights
    for job in jobs & checkpoints:
        yield from _folders(home / "jobs" / job, "weights", _STEPS)


def _folders(parent: Path, name: str, inside: str | None = None) -> Iterator[Path]:
    """The folders in `parent`, never links, whose name fits `name` and which hold only paths that fit `inside`."""
    for path in parent.glob("*"):
        if re.fullmatch(name, path.name) and path.is_dir() and not path.is_symlink():
            held = (entry.relative_to(path).as_posix() for entry in path.rglob("*"))
            if inside is None or {bool(re.fullmatch(inside, entry)) for entry in held} == {True}:
                yield path


def _remove(path: Path) -> None:
    """Renamed first, so that a kill never leaves half a build under its name."""
    if path.suffix != ".partial":
        path = path.rename(path.with_name(path.name + PARTIAL))
    shutil.rmtree(path)
