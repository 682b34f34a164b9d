"""Putting an export in the place of an earlier one, without ever losing a file of the user's.

A file is replaced or removed only if an export wrote it and nobody has changed it since. Digests tell: they are in a
manifest, inside a folder or beside a file of rows. Where there are none, as in the exports of version 0.1.0, a file's
time or content can show that it is the user's, but never that it is unedited. Such a file is copied aside first.
"""

import hashlib
import itertools
import json
import os
import re
import shutil
import zipfile
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from swe_flywheel.environments.guest.rules.trees import folders_of
from swe_flywheel.flows.exchange.packs import is_pack
from swe_flywheel.flows.exchange.rows import read_rows
from swe_flywheel.flows.exchange.writers.formats import FORMATS
from swe_flywheel.flows.exchange.writers.swesmith import PROFILES_TITLE
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import write_atomically
from swe_flywheel.infra.text import join_first_few

MANIFEST = ".flywheel-export"
"""In an exported folder, or after the hidden name of a file of rows: each written file's SHA-256 digests, as JSON."""
_FILES_OF_VERSION_0_1 = re.compile(
    r"[^/]+"
    r"|[0-9a-f]{16}/(instruction\.md|task\.toml|(environment|tests)/Dockerfile|solution/(solve\.sh|gold\.patch))"
    r"|[0-9a-f]{16}/tests/(test\.sh|checks\.tar\.gz)"
    r"|flywheel_\w*/(__init__\.py|tasks\.jsonl|hidden/[0-9a-f]{16}\.(tar\.gz|patch))"
    r"|data/(train|promotion|test)-00000-of-00001\.parquet"
)
"""The files that version 0.1.0 wrote. Its manifest lists only the names at the top of the folder, one a line."""
_DIGESTS = TypeAdapter(dict[str, Annotated[list[str], Field(min_length=1)]])
_COPYING_SECONDS = 10
_YEAR_SECONDS = 365 * 86400


class Replaced(NamedTuple):
    """What was moved into place."""

    files: list[Path]
    kept: Path | None = None
    """The folder with copies of the replaced files that had no digests, if there were any."""


def check_folder(out: Path) -> None:
    """Raise `InputError` unless the folder is new, empty or an earlier export."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"this format is a folder, and {out} is not one")
    if any(out.iterdir()) and not (out / MANIFEST).is_file():
        raise InputError(f"{out} holds files that no export wrote; name a new or empty folder")


def replace_folder(staged: Path, out: Path) -> Replaced:
    """Move the staged files into `out`, and remove the rest of the earlier export.

    Raises `InputError`, before it changes anything, if a file of the user's would be lost.
    """
    check_folder(out)
    new = {path: _digest(staged / path) for path in _regular_files_in(staged)}
    if not out.exists():
        _write_manifest(staged / MANIFEST, new)
        staged.rename(out)
        return Replaced([out])
    old = _unchanged_files(out)
    obstacles = (_obstacle_to(out, path, digest) for path, digest in new.items() if path not in old)
    _refuse_to_replace(out, [obstacle for obstacle in obstacles if obstacle])

    kept = _copy_aside(out, out, _unproved(old, new, _read_manifest(out / MANIFEST)))
    _write_manifest(out / MANIFEST, old, new)  # After a kill, the files of both exports are known as ours.
    for path in new:
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staged / path, out / path)
    for path in old.keys() - new.keys():
        (out / path).unlink()
        for folder in reversed(folders_of(path)):
            with suppress(OSError):  # It holds something else.
                (out / folder).rmdir()
    _write_manifest(out / MANIFEST, new)
    return Replaced([out], kept)


def check_files(out: Path, side_files: Sequence[Path]) -> None:
    """Raise `InputError` if the file of rows, or a file that is written beside it, would replace one of the user's."""
    if out.is_dir():
        raise InputError(f"this format is a file, and {out} is not one")
    digests = _read_manifest(_manifest_beside(out))
    existing = filter(os.path.lexists, (out, *side_files))
    _refuse_to_replace(out, [path for path in existing if not _is_replaceable(path, digests)])


def replace_files(staged: Path, out: Path) -> Replaced:
    """Move the staged file of rows, and the files beside it, into place."""
    new = {path.name: _digest(path) for path in sorted(staged.parent.iterdir())}
    destinations = list(map(out.with_name, new))
    check_files(out, [path for path in destinations if path != out])
    old = {path.name: _digest(path) for path in destinations if path.exists() and path.stat().st_size}
    manifest = _manifest_beside(out)
    recorded = _read_manifest(manifest)
    kept = _copy_aside(out, out.parent, _unproved(old, new, recorded))

    # Another format may have left files beside these, which its next export must know.
    others = {name: digests[-1] for name, digests in recorded.items() if name not in new}
    _write_manifest(manifest, others, old, new)  # After a kill, the files of both exports are known as ours.
    for path in destinations:
        staged.with_name(path.name).replace(path)
    _write_manifest(manifest, others, new)
    return Replaced(destinations, kept)


def _unproved(old: Mapping[str, str], new: Mapping[str, str], recorded: Collection[str]) -> list[str]:
    """List the old files that no recorded digest shows to be unedited, unless the new export has them all alike."""
    paths = [path for path in old if path not in recorded]
    return [] if all(old[path] == new.get(path) for path in paths) else paths


def _copy_aside(out: Path, root: Path, paths: Sequence[str]) -> Path | None:
    """Copy these files from under `root` into a new folder beside `out`, and return that. No files need no folder."""
    if not paths:
        return None
    first_choice = f"{os.path.abspath(out)}.replaced"
    names = itertools.chain([first_choice], (f"{first_choice}-{number}" for number in itertools.count(2)))
    folder = Path(next(name for name in names if not os.path.lexists(name)))
    folder.mkdir(mode=0o700)  # The files hold answers, and may have been in a private folder.
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(root / path, folder / path)
    return folder


def _refuse_to_replace(out: Path, paths: Sequence[Path]) -> None:
    """Raise an `InputError` that names these paths, if there are any."""
    if paths:
        names = dict.fromkeys(str(path.relative_to(out.parent)) for path in paths)
        raise InputError(
            f"nothing was written, because it would replace what no export wrote, or what was changed since: "
            f"{join_first_few(names)} in {out.parent}; move or delete that, or choose another --out"
        )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _regular_files_in(root: Path) -> list[str]:
    """List the files under a folder by their relative paths. No link is followed or listed: an export writes none."""
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return [path.relative_to(root).as_posix() for path in paths if _is_regular_file(path)]


def _manifest_beside(rows_file: Path) -> Path:
    return rows_file.with_name(f".{rows_file.name}{MANIFEST}")


def _read_manifest(manifest: Path) -> dict[str, list[str]]:
    """Return each path's digests. A manifest that is missing, or of version 0.1.0, has none."""
    text = manifest.read_text(errors="replace") if manifest.is_file() else ""
    if not text.startswith("{"):
        return {}
    try:
        return _DIGESTS.validate_python(json.loads(text))
    except (ValueError, RecursionError):
        raise InputError(f"{manifest} is damaged, so the export's files cannot be told from yours") from None


def _write_manifest(manifest: Path, *exports: Mapping[str, str]) -> None:
    """Record each path's digest in each of these exports."""
    paths = sorted({path for digests in exports for path in digests})
    recorded = {path: [digests[path] for digests in exports if path in digests] for path in paths}
    write_atomically(manifest, json.dumps(recorded, indent=1).encode())


def _unchanged_files(out: Path) -> dict[str, str]:
    """Return the earlier export's files that are still as it wrote them, with their digests."""
    if not (out / MANIFEST).is_file():
        return {}
    present = _regular_files_in(out)
    manifest = _read_manifest(out / MANIFEST)
    if not manifest:
        top_names = set((out / MANIFEST).read_text(errors="replace").splitlines())
        return {path: _digest(out / path) for path in _unchanged_by_time(out, present, top_names)}
    digests = {path: _digest(out / path) for path in present if path in manifest}
    return {path: digest for path, digest in digests.items() if digest in manifest[path]}


def _unchanged_by_time(out: Path, present: Sequence[str], top_names: set[str]) -> list[str]:
    """List the files of an export whose manifest has no digests, less those that were plainly edited.

    The manifest was written last, so a newer file has been edited. But a copy of the folder may have given all files
    new times, in any order, so some slack is allowed, unless a file still has the fixed date that exports give them.
    """
    exported = [
        path for path in present if path.partition("/")[0] in top_names and _FILES_OF_VERSION_0_1.fullmatch(path)
    ]
    manifest_time = (out / MANIFEST).stat().st_mtime
    seconds_newer = {path: (out / path).stat().st_mtime - manifest_time for path in exported}
    has_original_times = min(seconds_newer.values(), default=0) < -_YEAR_SECONDS
    slack = 0 if has_original_times else _COPYING_SECONDS
    return [path for path, seconds in seconds_newer.items() if seconds <= slack]


def _obstacle_to(out: Path, path: str, digest: str) -> Path | None:
    """Return the file that writing `path` would destroy, or the link that it would go through, if there is one."""
    for name in folders_of(path):
        folder = out / name
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            return folder
    target = out / path
    if not os.path.lexists(target) or (_is_regular_file(target) and _digest(target) == digest):
        return None
    return target


def _is_replaceable(path: Path, digests: Mapping[str, list[str]]) -> bool:
    """Tell whether a file is empty or an export's: by its digest if that is known, and otherwise by its content."""
    if not _is_regular_file(path):
        return False
    if path.stat().st_size == 0:
        return True
    if path.name in digests:
        return _digest(path) in digests[path.name]
    if zipfile.is_zipfile(path):
        return is_pack(path)
    with path.open("rb") as file:
        if file.read(len(PROFILES_TITLE)) == PROFILES_TITLE.encode():
            return True
    try:
        return all(_is_exported_row(row.fields.keys()) for row in read_rows(path))
    except InputError:
        return False


def _is_exported_row(field_names: Set[str]) -> bool:
    """Tell whether a row has the fields of one of our formats, and no other."""
    schemas = (export_format.row_fields for export_format in FORMATS.values())
    return any(schema.markers <= field_names <= schema.allowed for schema in schemas if schema)
