"""Putting an export in place of an earlier one. Only files that an export wrote, and nobody changed, are replaced."""

import hashlib
import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path

from swe_flywheel.environments.files.trees import folders_of
from swe_flywheel.flows.exchange.packs import pack_beside
from swe_flywheel.flows.exchange.rows import read_rows
from swe_flywheel.flows.exchange.writers.swesmith import PROFILES_TITLE
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import write_whole
from swe_flywheel.infra.text import some

MARK = ".flywheel-export"
"""In an exported folder: a JSON object with the path of each file that was written, and its SHA-256 digests."""
_WRITTEN_WITHOUT_DIGESTS = re.compile(
    r"[^/]+"
    r"|[0-9a-f]{16}/(instruction\.md|task\.toml|(environment|tests)/Dockerfile|solution/(solve\.sh|gold\.patch))"
    r"|[0-9a-f]{16}/tests/(test\.sh|checks\.tar\.gz)"
    r"|flywheel_\w*/(__init__\.py|tasks\.jsonl|hidden/[0-9a-f]{16}\.(tar\.gz|patch))"
    r"|data/(train|promotion|test)-00000-of-00001\.parquet"
)
"""The files of the exports whose mark lists only the names at the top of the folder."""
_TASK_FIELDS = "instance_id repo problem_statement patch fail_to_pass pass_to_pass split flywheel_verifier forgeable"
_ROW_FIELDS = (
    (
        "flywheel_verifier",
        f"{_TASK_FIELDS} version base_commit environment_setup_commit created_at hints_text test_patch image "
        "eval_script log_parser eval_type",
    ),
    ("flywheel_verifier", f"{_TASK_FIELDS} image_name"),
    (
        "origin label_source verifier_version model_patch",
        "id task group instance_id model_name_or_path verdict forgeable label flags checkpoint effort cost hint "
        "step success reward trainable_tokens advantage lambda trained_version trainings",
    ),
)
"""For `swebench`, `swesmith` and `rollouts`: the fields that mark a row as ours, and all others that it may have."""
_COPYING_SECONDS, _YEAR = 10, 365 * 86400


def check_folder(out: Path) -> None:
    """Refuse what is neither new, nor empty, nor an earlier export."""
    if out.exists() and not out.is_dir():
        raise InputError(f"this format is a folder, and {out} is not one")
    if out.exists() and any(out.iterdir()) and not (out / MARK).is_file():
        raise InputError(f"{out} holds files that no export wrote; name a new or empty folder")


def replace_folder(staged: Path, out: Path) -> None:
    """Move the staged files into `out`, and remove the rest of the earlier export. If one would be lost, do nothing."""
    check_folder(out)
    new = {path: _digest(staged / path) for path in _files_in(staged)}
    if not out.exists():
        _write_mark(staged, new)
        staged.rename(out)
        return
    old = _unchanged_files(out)
    _refuse(out, [found for path in new if path not in old and (found := _in_the_way(out, path, new[path]))])
    _write_mark(out, old, new)  # After a kill, the files of both exports are known as ours.
    for path in new:
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staged / path, out / path)
    for path in old.keys() - new.keys():
        (out / path).unlink()
        for folder in sorted(folders_of(path), key=len, reverse=True):
            with suppress(OSError):  # It holds something else.
                (out / folder).rmdir()
    _write_mark(out, new)


def check_files(out: Path, side_files: Sequence[Path]) -> None:
    """Refuse if the file of rows, or one that is written beside it, would take the place of the user's."""
    if out.is_dir():
        raise InputError(f"this format is a file, and {out} is not one")
    digests = _digests_in(pack_beside(out))
    _refuse(out, [path for path in (out, *side_files) if os.path.lexists(path) and not _is_replaceable(path, digests)])


def replace_files(staged: Path, out: Path) -> list[Path]:
    """Move the staged file and those beside it. The pack gets the digests of the others, for the next export."""
    files = sorted(staged.parent.iterdir())
    placed, pack = [out.with_name(path.name) for path in files], pack_beside(staged)
    check_files(out, [path for path in placed if path != out])
    if pack.exists():
        with zipfile.ZipFile(pack, "a") as archive:
            archive.comment = json.dumps({path.name: _digest(path) for path in files if path != pack}).encode()
    if out.exists() and _digests_in(pack_beside(out)):
        with zipfile.ZipFile(pack_beside(out), "a") as archive:
            archive.comment = b""  # Its digests are about to be wrong, whether or not a new pack follows.
    for path, target in sorted(zip(files, placed, strict=True), key=lambda pair: pair[0] == pack):
        path.replace(target)
    return placed


def _refuse(out: Path, paths: Sequence[Path]) -> None:
    if paths:
        names = dict.fromkeys(str(path.relative_to(out.parent)) for path in paths)
        raise InputError(
            f"nothing was written, because it would replace what no export wrote, or what was changed since: "
            f"{some(names)} in {out.parent}; move or delete that, or choose another --out"
        )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _files_in(root: Path) -> list[str]:
    """No link is followed or listed, since an export writes none."""
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return [path.relative_to(root).as_posix() for path in paths if _is_plain_file(path)]


def _write_mark(folder: Path, *exports: Mapping[str, str]) -> None:
    paths = sorted({path for digests in exports for path in digests})
    listed = {path: [digests[path] for digests in exports if path in digests] for path in paths}
    write_whole(folder / MARK, json.dumps(listed, indent=1).encode())


def _unchanged_files(out: Path) -> dict[str, str]:
    """The earlier export's files that are still as it wrote them, with their digests."""
    if not (out / MARK).is_file():
        return {}
    mark, present = (out / MARK).read_text(errors="replace"), _files_in(out)
    if not mark.startswith("{"):
        return {path: _digest(out / path) for path in _unchanged_by_time(out, present, set(mark.splitlines()))}
    try:
        listed = json.loads(mark)
    except (ValueError, RecursionError):
        raise InputError(f"{out / MARK} is damaged, so the export's files cannot be told from yours") from None
    return {path: found for path in present if path in listed and (found := _digest(out / path)) in listed[path]}


def _unchanged_by_time(out: Path, present: Sequence[str], names: set[str]) -> list[str]:
    """For a mark without digests. It was written last, so a newer file has been edited.

    A copy may have given all files new times, in any order. It has not if some still have a tree's fixed date.
    """
    ours = (path for path in present if path.partition("/")[0] in names and _WRITTEN_WITHOUT_DIGESTS.fullmatch(path))
    marked = (out / MARK).stat().st_mtime
    later = {path: (out / path).stat().st_mtime - marked for path in ours}
    allowed = 0 if min(later.values(), default=0) < -_YEAR else _COPYING_SECONDS
    return [path for path, seconds in later.items() if seconds <= allowed]


def _in_the_way(out: Path, path: str, digest: str) -> Path | None:
    """What writing this file would destroy, or be led through."""
    for folder in (out / name for name in folders_of(path)):
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            return folder
    is_free = not os.path.lexists(out / path) or (_is_plain_file(out / path) and _digest(out / path) == digest)
    return None if is_free else out / path


def _digests_in(pack: Path) -> dict[str, str]:
    if _is_plain_file(pack):
        with suppress(ValueError, TypeError, RecursionError, zipfile.BadZipFile), zipfile.ZipFile(pack) as archive:
            return dict(json.loads(archive.comment))
    return {}


def _is_replaceable(path: Path, digests: Mapping[str, str]) -> bool:
    """Whether it is empty or an export's: by its digest if the pack has one, and otherwise by its content."""
    if not _is_plain_file(path) or not path.stat().st_size:
        return _is_plain_file(path)
    if path.name in digests:
        return _digest(path) == digests[path.name]
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return {name.partition("/")[0] for name in archive.namelist()} >= {"format", "tasks"}
    with path.open("rb") as file:
        if file.read(len(PROFILES_TITLE)) == PROFILES_TITLE.encode():
            return True
    try:
        return all(_are_our_fields(row.fields.keys()) for row in read_rows(path))
    except InputError:
        return False


def _are_our_fields(names: Set[str]) -> bool:
    return any({*marks.split()} <= names <= {*marks.split(), *others.split()} for marks, others in _ROW_FIELDS)
