"""Freeing what nothing refers to."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swe_flywheel.environments.records import Task, Visit
from swe_flywheel.infra.blobs import names_in
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home, size_of
from swe_flywheel.infra.store import Store
from swe_flywheel.trainer.records import Checkpoint


def collect_garbage(home: Home, dry_run: bool) -> dict[str, Any]:
    """A command writes a blob before the record that names it, so none may be at work meanwhile."""
    with home.to_itself() as alone:
        if not alone:
            raise FlywheelError("another command is using this home; run `flywheel gc` when it has ended")
        named = {name for body in home.store.bodies() for name in names_in(body)}
        named.update(*(names_in(note.read_text()) for note in home.path.glob("cache/distrusted/*")))
        blobs = [(path, size) for path, size in home.blobs.listing() if path.rpartition("/")[2] not in named]
        paths = {path: size_of(path) for path in _unused(home)}
        if blobs or paths:
            _require_own_store(home)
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


def _require_own_store(home: Home) -> None:
    """Judged by another store than the one that they were written with, all of a home's files would be garbage."""
    local = home.path / "store.db"
    if not (home.store.count(Visit) or home.store.count(Task)):
        raise FlywheelError("the store is empty and the home is not, so nothing was freed; is store.url set as it was?")
    if home.settings.store.url and local.exists() and Store(local).count(Task):
        raise FlywheelError(f"this home has tasks in {local} as well as store.url, so nothing was freed; use two homes")


def _unused(home: Home) -> Iterator[Path]:
    """The folder of a job that has not finished stays, so that it can resume."""
    environments = {task.environment for task in home.store.find(Task)}
    checkpoints = {one.id for one in home.store.find(Checkpoint)}
    yield from (path for name in ("sources", "datasets") for path in home.path.glob(f"{name}/*.partial"))
    for path in filter(Path.is_dir, home.path.glob("builds/*")):
        if path.suffix == ".partial" or path.name.partition("-")[0] not in environments:
            yield path
    yield from (path for path in home.path.glob("checkpoints/*") if path.name not in checkpoints)
    yield from (
        path for path in home.path.glob("drafts/*") if path.suffix or path.name.partition("-")[0] not in checkpoints
    )
    yield from home.path.glob("converted/*")
    yield from (path for path in home.path.glob("jobs/*/weights") if path.parent.name in checkpoints)


def _remove(path: Path) -> None:
    """Renamed first, so that a kill never leaves half a build under its name."""
    if path.suffix != ".partial":
        shutil.rmtree(doomed := path.with_name(f"{path.name}.partial"), ignore_errors=True)
        path = path.rename(doomed)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
