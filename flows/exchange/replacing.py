"""Putting an export in the place of an earlier one, without ever losing a file of the user's.

A file is replaced or removed only if an export wrote it and nobody has changed it since. Digests tell: a folder keeps
them in its manifest, and a file of rows in the comment of its pack. Where there are none, as in the exports of version
0.1.0, the files' times or contents decide.
"""

import hashlib
import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path

from swe_flywheel.environments.guest.rules.trees import folders_of
from swe_flywheel.flows.exchange.packs import is_pack, pack_beside
from swe_flywheel.flows.exchange.rows import read_rows
from swe_flywheel.flows.exchange.writers.formats import FORMATS
from swe_flywheel.flows.exchange.writers.swesmith import PROFILES_TITLE
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import write_atomically
from swe_flywheel.infra.text import join_first_few

MANIFEST = ".flywheel-export"
"""In an exported folder: a JSON object with the path of each file that was written, and its SHA-256 digests."""
_FILES_OF_VERSION_0_1 = re.compile(
    r"[^/]+"
    r"|[0-9a-f]{16}/(instruction\.md|task\.toml|(environment|tests)/Dockerfile|solution/(solve\.sh|gold\.patch))"
    r"|[0-9a-f]{16}/tests/(test\.sh|checks\.tar\.gz)"
    r"|flywheel_\w*/(__init__\.py|tasks\.jsonl|hidden/[0-9a-f]{16}\.(tar\.gz|patch))"
    r"|data/(train|promotion|test)-00000-of-00001\.parquet"
)
"""The files that version 0.1.0 wrote. Its manifest lists only the names at the top of the folder, one a line."""
_COPYING_SECONDS = 10
_YEAR_SECONDS = 365 * 86400


def check_folder(out: Path) -> None:
    """Raise `InputError` unless the folder is new, empty or an earlier export."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"this format is a folder, and {out} is not one")
    if any(out.iterdir()) and not (out / MANIFEST).is_file():
        raise InputError(f"{out} holds files that no export wrote; name a new or empty folder")


def replace_folder(staged: Path, out: Path) -> None:
    """Move the staged files into `out`, and remove the rest of the earlier export.

    Raises `InputError`, before it changes anything, if a file of the user's would be lost.
    """
    check_folder(out)
    new = {path: _digest(staged / path) for path in _regular_files_in(staged)}
    if not out.exists():
        _write_manifest(staged, new)
        staged.rename(out)
        return
    old = _unchanged_files(out)
    obstacles = (_obstacle_to(out, path, digest) for path, digest in new.items() if path not in old)
    _refuse_to_replace(out, [obstacle for obstacle in obstacles if obstacle])

    _write_manifest(out, old, new)  # After a kill, the files of both exports are known as ours.
    for path in new:
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staged / path, out / path)
    for path in old.keys() - new.keys():
        (out / path).unlink()
        for folder in reversed(folders_of(path)):
            with suppress(OSError):  # It holds something else.
                (out / folder).rmdir()
    _write_manifest(out, new)


def check_files(out: Path, side_files: Sequence[Path]) -> None:
    """Raise `InputError` if the file of rows, or a file that is written beside it, would replace one of the user's."""
    if out.is_dir():
        raise InputError(f"this format is a file, and {out} is not one")
    digests = _digests_in_pack(pack_beside(out))
    existing = filter(os.path.lexists, (out, *side_files))
    _refuse_to_replace(out, [path for path in existing if not _is_replaceable(path, digests)])


def replace_files(staged: Path, out: Path) -> list[Path]:
    """Move the staged file of rows, and the files beside it, into place. Return their new paths.

    The pack gets the digests of the others, for the next export, and so it moves last.
    """
    destinations = {path: out.with_name(path.name) for path in sorted(staged.parent.iterdir())}
    check_files(out, [path for path in destinations.values() if path != out])
    pack = pack_beside(staged)
    others = [path for path in destinations if path != pack]
    if pack in destinations:
        _set_comment(pack, json.dumps({path.name: _digest(path) for path in others}))
    if out.exists() and _digests_in_pack(pack_beside(out)):
        _set_comment(pack_beside(out), "")  # Its digests are about to be wrong, whether or not a new pack follows.
    for path in others:
        path.replace(destinations[path])
    if pack in destinations:
        pack.replace(destinations[pack])
    return list(destinations.values())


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


def _write_manifest(folder: Path, *exports: Mapping[str, str]) -> None:
    """Record each path's digest in each of these exports."""
    paths = sorted({path for digests in exports for path in digests})
    manifest = {path: [digests[path] for digests in exports if path in digests] for path in paths}
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1).encode())


def _unchanged_files(out: Path) -> dict[str, str]:
    """Return the earlier export's files that are still as it wrote them, with their digests."""
    if not (out / MANIFEST).is_file():
        return {}
    text = (out / MANIFEST).read_text(errors="replace")
    present = _regular_files_in(out)
    if not text.startswith("{"):
        return {path: _digest(out / path) for path in _unchanged_by_time(out, present, set(text.splitlines()))}
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"{out / MANIFEST} is damaged, so the export's files cannot be told from yours") from None
    digests = {path: _digest(out / path) for path in present if path in manifest}
    return {path: digest for path, digest in digests.items() if digest in manifest[path]}


def _unchanged_by_time(out: Path, present: Sequence[str], top_names: set[str]) -> list[str]:
    """List the unchanged files of an export whose manifest has no digests.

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


def _set_comment(pack: Path, comment: str) -> None:
    with zipfile.ZipFile(pack, "a") as archive:
        archive.comment = comment.encode()


def _digests_in_pack(pack: Path) -> dict[str, str]:
    """Return the digests of the files that were exported with a pack, by name, or none if it has none."""
    if _is_regular_file(pack):
        with suppress(ValueError, TypeError, RecursionError, zipfile.BadZipFile), zipfile.ZipFile(pack) as archive:
            return dict(json.loads(archive.comment))
    return {}


def _is_replaceable(path: Path, digests: Mapping[str, str]) -> bool:
    """Tell whether a file is empty or an export's: by its digest if that is known, and otherwise by its content."""
    if not _is_regular_file(path):
        return False
    if path.stat().st_size == 0:
        return True
    if path.name in digests:
        return _digest(path) == digests[path.name]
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
