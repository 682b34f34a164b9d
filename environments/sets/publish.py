"""Publishing a set as a Hugging Face dataset in the home."""

import filecmp
import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from filelock import FileLock

from swe_flywheel.environments.records import Publication
from swe_flywheel.environments.sets.quality_gate import TaskRows, check_quality
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import PARTIAL, Home
from swe_flywheel.infra.settings.sections import Split

_FILE_OF_SPLIT = "data/{}-00000-of-00001.parquet"
_FILES = [_FILE_OF_SPLIT.format(split) for split in get_args(Split)]
"""All that we write in a set's folder. The user may keep more there, such as a dataset card."""


def publish(home: Home, set_name: str, rows: TaskRows) -> Path | None:
    """Check a set's rows at the quality gate, write them as a dataset, and return its folder.

    Nothing is written if exactly these rows are published already. A set with no rows is withdrawn, and gives None.
    """
    folder = home.folder("datasets") / set_name
    content_hash = stable_id(rows, home.settings.quality.model_dump())
    with FileLock(home.folder("datasets") / ".lock"):
        earlier = home.store.find(Publication, set=set_name)
        present = [name for name in _FILES if (folder / name).exists()]
        if not rows:
            if earlier:
                _remove_files(folder, present)
            return None
        if earlier and earlier[-1].content == content_hash and present:
            return folder
        check_quality(set_name, rows, home.settings.quality)
        with TemporaryDirectory(PARTIAL, dir=folder.parent) as partial:
            write_rows(rows, Path(partial))
            # Files that equal the new ones are from a first publication that was killed.
            if not earlier and not _are_equal(folder, Path(partial), present):
                raise InputError(f"{folder} holds a dataset that this home did not publish; move it away")
            _replace_files(folder, Path(partial))
        number = len(earlier) + 1
        home.store.add(Publication(id=f"{set_name}/{number}", set=set_name, content=content_hash, rows=len(rows)))
    return folder


def _are_equal(folder: Path, other_folder: Path, names: list[str]) -> bool:
    """Tell whether each of these files has the same content in both folders."""
    equal, _different, _unreadable = filecmp.cmpfiles(folder, other_folder, names, shallow=False)
    return equal == names


def _replace_files(folder: Path, written: Path) -> None:
    """Move the newly written files into a set's folder, and delete those of splits that have become empty."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        if (written / name).exists():
            (written / name).replace(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def _remove_files(folder: Path, names: list[str]) -> None:
    """Delete these files of a set's folder, and the folder too if that leaves it empty."""
    for name in names:
        (folder / name).unlink()
        with suppress(OSError):
            (folder / "data").rmdir()
            folder.rmdir()


def write_rows(rows: TaskRows, folder: Path) -> None:
    """Write one Parquet file for each split under `folder/data`.

    Parquet compresses the long list of tests that the tasks of a source repeat.
    """
    import pyarrow.parquet

    # Arrow holds only valid UTF-8. The exact bytes of a patch stay in the store.
    valid_rows = json.loads(json.dumps(rows, ensure_ascii=False).encode(errors="replace"))
    table = pyarrow.Table.from_pylist(valid_rows)
    (folder / "data").mkdir()
    for split in {row["split"] for row in rows}:
        indices = [index for index, row in enumerate(rows) if row["split"] == split]
        pyarrow.parquet.write_table(table.take(indices), folder / _FILE_OF_SPLIT.format(split))
