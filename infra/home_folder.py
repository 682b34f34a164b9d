"""Tell a home from a folder of the user's, create a new one, and keep other users out of it."""

import os
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import join_first_few

USE_LOCK = "use.lock"
"""The first file of a new home, so that a process that finds any other file of ours also finds this one.

It is empty until the home's mode has been settled, which version 0.1.0 did not do.
"""
_OTHER_MARKS = ("store.db.lock", "prefect/server.lock")
"""A home of an earlier version may have only these."""
_SYSTEM_LITTER = {"lost+found", ".DS_Store"}
"""Names that do not keep a folder from counting as empty."""
_FIRST_FILES = {".gitignore": [b"*\n"], "sandbox": [b"native", b"docker"]}
_OWN_FOLDERS = "blobs builds cache checkpoints converted datasets drafts evaluations jobs prefect running sources"
_OWN_NAMES = {USE_LOCK, *_FIRST_FILES, *_SYSTEM_LITTER, *_OWN_FOLDERS.split()}
_ACCESS_LIST = "system.posix_acl_access"


def ensure_home(path: Path) -> None:
    """Make `path` a home, unless it is one. Refuse a folder that holds other things, which a home could overwrite."""
    if not os.path.isfile(path / USE_LOCK):
        _create_home(path)
    with suppress(OSError):  # The disk is full, or read-only. The next command tries again.
        _close_to_others_once(path)


def _close_to_others_once(path: Path) -> None:
    """Take other users' permissions away, once, so that a later `chmod` stands.

    A group keeps its own if the home was shared with it on purpose. A folder that also holds the user's things keeps
    its mode, and what is ours in it is closed instead.
    """
    lock = path / USE_LOCK
    if (lock.exists() and lock.stat().st_size) or path.stat().st_uid != os.geteuid():
        return
    names = os.listdir(path)
    ours = [path / name for name in names if name in _OWN_NAMES or name.startswith("store.db")]
    unwanted = stat.S_IRWXO if _is_shared_on_purpose(path) else stat.S_IRWXO | stat.S_IRWXG
    places = [path] if len(ours) == len(names) else _places_with_secrets(path)
    open_places = [place for place in places if place.stat().st_mode & unwanted]
    for place in open_places:
        with suppress(PermissionError):  # It is a teammate's.
            place.chmod(stat.S_IMODE(place.stat().st_mode) & ~unwanted)
    if open_places:
        closed = join_first_few([str(place) for place in open_places])
        say(f"A home holds answers and logins, so other users are now kept out of {closed}. `chmod` undoes that.")
    lock.write_text("The mode of this home is settled.\n")


def _places_with_secrets(path: Path) -> list[Path]:
    """List a home's database files and folders. The missing folders are made, since they would later be made open."""
    folders = [path / name for name in _OWN_FOLDERS.split()]
    for folder in folders:
        with suppress(FileExistsError):
            folder.mkdir()
    return [*sorted(path.glob("store.db*")), *filter(Path.is_dir, folders)]


def _is_shared_on_purpose(path: Path) -> bool:
    """Return whether someone gave a group its access to the home, which a umask alone does not show.

    That is so if another user has written in it, if it has an access list, if it was given a group of its own, or if it
    is set up for a team: writable by the group, and handing that group on to new files.
    """
    status = path.stat()
    team_bits = stat.S_ISGID | stat.S_IWGRP
    was_given_a_group = status.st_gid not in (os.getegid(), path.parent.stat().st_gid)
    has_access_list = _ACCESS_LIST in _extended_attributes(path)
    owners = {entry.lstat().st_uid for entry in path.iterdir() if entry.name in _OWN_NAMES - _SYSTEM_LITTER}
    has_other_users = bool(owners - {status.st_uid, 0})
    return has_other_users or has_access_list or was_given_a_group or status.st_mode & team_bits == team_bits


def _extended_attributes(path: Path) -> list[str]:
    try:
        return os.listxattr(path)
    except (AttributeError, OSError):  # The system, or the file system, has none.
        return []


def _create_home(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    others = sorted(name for name in os.listdir(path) if name not in _SYSTEM_LITTER and not _is_first_file(path / name))
    if _is_home(path):  # Asked after the listing, since another process may be making it.
        return
    if others:
        raise InputError(
            f"{path} is not a home, and holds other things ({join_first_few(others)})",
            advice="give --home a new or empty folder",
        )
    # It will hold answers and secrets. A volume that is another user's keeps the mode that they chose.
    with suppress(PermissionError):
        path.chmod(0o700)
    (path / USE_LOCK).touch()
    try:
        with suppress(FileExistsError), (path / ".gitignore").open("x") as ignored:
            ignored.write("*\n")
    except OSError:  # The disk is full. The next command must not find a home that git would take in.
        (path / ".gitignore").unlink(missing_ok=True)
        (path / USE_LOCK).unlink(missing_ok=True)
        raise


def _is_home(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in (USE_LOCK, *_OTHER_MARKS)) or _is_store(path / "store.db")


def _is_first_file(path: Path) -> bool:
    """Return whether this is a file that version 0.1.0 wrote before any lock, with the text that it gave it."""
    return path.name in _FIRST_FILES and path.is_file() and path.read_bytes() in _FIRST_FILES[path.name]


def _is_store(path: Path) -> bool:
    """Return whether a file is our database, without writing to it.

    A backup may lack the lock files, and another program's database may have the same name.
    """
    read_only = f"{path.as_uri()}?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(read_only, uri=True)) as connection:
        connection.execute("SELECT 1 FROM alembic_version, tasks, verifiers LIMIT 0")
        return True
    return False
