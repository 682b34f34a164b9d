"""The `gc` command: frees what we made and nothing refers to. Files that a user keeps in a home are never touched."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.environments.records import MiningAttempt, Publication, Task
from swe_flywheel.infra.errors import FlywheelError, is_full_disk
from swe_flywheel.infra.home import PARTIAL, Home, size_of
from swe_flywheel.infra.sandbox.native.layers import abandoned_layers
from swe_flywheel.infra.storage.blobs import blob_names_in
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.verifiers.records import Verifier


class GcResult(TypedDict):
    """What `gc` freed, or would free."""

    blobs: int
    folders: list[str]
    """Relative to the home."""
    bytes: int
    dry_run: bool


class _FolderShape(NamedTuple):
    """Patterns that tell a folder of ours from one of the user's."""

    name: str
    contents: str | None = None
    """If set, the folder must not be empty, and every path inside it must match."""


_ID = "[0-9a-f]{16}"
_TEMPORARY = "tmp[a-z0-9_]{8}"
_MODEL_FILE = r"[\w.-]+\.(json|safetensors|jinja|model|tiktoken)|(merges|vocab)\.txt"
_STEP_FILE = rf"\d+(/(COMPLETE|optimiser\.pt|README\.md|draft|(draft/)?({_MODEL_FILE}|optimiser\.pt)))?"
_STATE_FILE = r"\d+(/(COMPLETE|\.metadata(\.tmp)?|__\d+_\d+\.distcp))?"
_UNFINISHED_BY_PARENT = {
    "builds": _FolderShape(rf"{_ID}-{_ID}\.partial"),
    "checkpoints": _FolderShape(rf"{_ID}\.partial"),
    "drafts": _FolderShape(rf"{_ID}-\d+\.partial"),
    "sources": _FolderShape(r".+-\d.*\.partial", "sdist|date"),
    "datasets": _FolderShape(r".+\.partial", r"data(/\w+-00000-of-00001\.parquet)?"),
    "converted": _FolderShape(
        _TEMPORARY, rf"{_TEMPORARY}(/({_MODEL_FILE}))?|adapter_(config\.json|model\.safetensors)"
    ),
}
"""The folders that a killed command leaves without `PARTIAL` in their name."""


def collect_garbage(home: Home, dry_run: bool) -> GcResult:
    """Remove the blobs that no record names, half-written folders, and unused builds and weights.

    It refuses to run beside another command, since a command writes a blob before the record that names it.
    """
    with home.try_exclusive_use() as is_exclusive:
        if not is_exclusive:
            raise FlywheelError("another command is using this home; run `flywheel gc` when it has ended")
        local_database = home.path / "store.db"
        store = _open_for_reading(lambda: home.store, None if home.settings.store.url else local_database)
        blob_sizes = _unreferenced_blobs(home, store)
        folders = (*_unfinished_folders(home.path, store), *_unused_folders(home.path, store))
        folder_sizes = {folder: size_of(folder) for folder in folders}
        if blob_sizes:
            _require_unshared_blobs(home, store)
        if blob_sizes or folder_sizes:
            _require_matching_store(home, store, local_database)
        if not dry_run:
            home.blobs.remove(list(blob_sizes))
            for folder in folder_sizes:
                _remove_folder(folder)
    return GcResult(
        blobs=len(blob_sizes),
        folders=sorted(str(folder.relative_to(home.path)) for folder in folder_sizes),
        bytes=sum(blob_sizes.values()) + sum(folder_sizes.values()),
        dry_run=dry_run,
    )


def _open_for_reading(open_store: Callable[[], Store], database: Path | None) -> Store:
    """Open the store. On a disk too full for SQLite to open `database` as usual, open it without writing."""
    try:
        store = open_store()
        store.count(Task)
        return store
    except OSError as error:
        if not (is_full_disk(error) and database and database.exists()):
            raise
        return Store(database, without_writing=True)


def _unreferenced_blobs(home: Home, store: Store) -> dict[str, int]:
    """Return the size, by path, of each blob that no record, note on a distrusted environment or index names."""
    referenced = {name for body in store.bodies() for name in blob_names_in(body)}
    for note in home.path.glob("cache/distrusted/*"):
        if note.is_file():
            referenced.update(blob_names_in(note.read_text(errors="replace")))
    listing = {path: (path.rpartition("/")[2], size) for path, size in home.blobs.listing()}
    referenced |= home.blobs.parts_of(name for name, size in listing.values() if size and name in referenced)
    return {path: size for path, (name, size) in listing.items() if name not in referenced}


def _require_matching_store(home: Home, store: Store, local_database: Path) -> None:
    """Raise if the home's files seem to belong to another store. Judged by this one, all would be garbage."""
    if not (store.count(MiningAttempt) or store.count(Task)):
        raise FlywheelError("the store is empty and the home is not, so nothing was freed; is store.url set as it was?")
    has_two_stores = home.settings.store.url and local_database.exists()
    if has_two_stores and _open_for_reading(lambda: Store(local_database), local_database).count(Task):
        raise FlywheelError(
            f"this home has tasks in {local_database} as well as store.url, so nothing was freed; use two homes"
        )


def _require_unshared_blobs(home: Home, store: Store) -> None:
    """Raise if an unreferenced blob could be another store's, or one that another home is about to record."""
    if store.has_other_clients():
        raise FlywheelError("another home has this store open; run `flywheel gc` when its commands have ended")
    for store_name, signature_path in home.blobs.registered_stores().items():
        if store_name != home.store_name:
            advice = f"if that one is gone, or is this one under another name, delete {signature_path}"
            raise FlywheelError(
                f"the store {store_name} keeps its blobs in the same place, so nothing was freed; {advice}"
            )


def _unfinished_folders(home: Path, store: Store) -> Iterator[Path]:
    """Yield the folders that a killed command left behind."""
    published = {home / "datasets" / name for name in store.tally(Publication, "set")}  # A set may have any name.
    for parent, shape in _UNFINISHED_BY_PARENT.items():
        marked_partial = _matching_folders(home / parent, f".+{re.escape(PARTIAL)}")
        shaped_like_ours = _matching_folders(home / parent, shape.name, shape.contents)
        yield from {*marked_partial, *shaped_like_ours} - published
    yield from abandoned_layers(home)
    for job in _matching_folders(home / "jobs", _ID):
        yield from _matching_folders(job, f"weights{re.escape(PARTIAL)}")


def _unused_folders(home: Path, store: Store) -> Iterator[Path]:
    """Yield builds that no task uses, weights that no checkpoint records, and the step weights of finished jobs.

    A name like ours is not enough: a build must have our stamp, and weights the job that wrote them. The folder of a
    job that has not finished stays, so that it can resume.
    """
    environments = {task.environment for task in store.find(Task)}
    environments |= {verifier.setup.environment for verifier in store.find(Verifier) if verifier.setup}
    for build in _matching_folders(home / "builds", f"{_ID}-{_ID}"):
        if build.name.partition("-")[0] not in environments and (build / "flywheel.stamp").is_file():
            yield build

    checkpoints = {checkpoint.id for checkpoint in store.find(Checkpoint)}
    jobs = {job.name for job in _matching_folders(home / "jobs", _ID) if (job / "job.json").is_file()}
    unrecorded_jobs = jobs - checkpoints
    checkpoint_folders = _matching_folders(home / "checkpoints", _ID, _MODEL_FILE)
    draft_folders = _matching_folders(home / "drafts", rf"{_ID}-\d+", _MODEL_FILE)
    for weights in (*checkpoint_folders, *draft_folders):
        if weights.name.partition("-")[0] in unrecorded_jobs:
            yield weights
    for job in jobs & checkpoints:
        yield from _matching_folders(home / "jobs" / job, "weights", _STEP_FILE)
        yield from _matching_folders(home / "jobs" / job, "states", _STATE_FILE)


def _matching_folders(parent: Path, name: str, contents: str | None = None) -> Iterator[Path]:
    """Yield the folders in `parent`, never links, that match the patterns. See `_FolderShape`."""
    for folder in parent.glob("*"):
        is_candidate = re.fullmatch(name, folder.name) and folder.is_dir() and not folder.is_symlink()
        if is_candidate and (contents is None or _holds_only(folder, contents)):
            yield folder


def _holds_only(folder: Path, pattern: str) -> bool:
    """Return whether the folder is not empty, and every path in it matches."""
    paths = [entry.relative_to(folder).as_posix() for entry in folder.rglob("*")]
    return bool(paths) and all(re.fullmatch(pattern, path) for path in paths)


def _remove_folder(folder: Path) -> None:
    """Remove a folder, renaming it first so that a kill never leaves half a build under its name."""
    if folder.suffix != ".partial":
        folder = folder.rename(folder.with_name(folder.name + PARTIAL))
    shutil.rmtree(folder)
