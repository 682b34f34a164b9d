"""A copy of Prefect's empty database in the user's cache, so that only their first home runs its hundred migrations."""

import os
import shutil
import sqlite3
import uuid
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path


def cached_copy() -> Path:
    """Return the path of the copy for the installed release of Prefect. It may not exist."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return cache / "swe-flywheel-prefect" / f"{version('prefect')}.db"


def restore(database: Path) -> None:
    """Create a database from the cached copy, if there is one."""
    partial = database.with_suffix(".partial")
    with suppress(OSError):
        shutil.copyfile(cached_copy(), partial)
        partial.replace(database)


def save(database: Path) -> None:
    """Keep a copy of a database that has been migrated and not yet used. A cache that cannot be written is no error."""
    copy = cached_copy()
    partial = copy.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError, sqlite3.Error):
        copy.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM INTO ?", (str(partial),))
        partial.replace(copy)
