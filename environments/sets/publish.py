"""Publishing a set as a Hugging Face dataset in the home."""

import filecmp
import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from filelock import FileLock

from swe_flywheel.environments.records import Publication
from swe_flywheel.environments.sets.quality_gate import Row, check_quality
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import PARTIAL, Home
from swe_flywheel.infra.settings.schema import Split

_FILES = [f"data/{split}-00000-of-00001.parquet" for split in get_args(Split)]
"""All that we write in a set's folder. The user may keep more there, such as a dataset card."""


def publish(home: Home, set_name: str, rows: list[Row]) -> Path | None:
    """Gate the rows and write them, unless exactly these are already published. Returns the folder."""
    folder, content = home.folder("datasets") / set_name, stable_id(rows, home.settings.quality.model_dump())
    with FileLock(home.folder("datasets") / ".lock"):
        earlier = home.store.find(Publication, set=set_name)
        present = [name for name in _FILES if (folder / name).exists()]
        if not rows:
            _withdraw(folder, present if earlier else [])
            return None
        if not (earlier and earlier[-1].content == content and present):
            check_quality(set_name, rows, home.settings.quality)
            with TemporaryDirectory(PARTIAL, dir=folder.parent) as partial:
                write_rows(rows, Path(partial))
                # Files that equal the new ones are from a first publication that was killed.
                if not earlier and filecmp.cmpfiles(folder, partial, present, shallow=False)[0] != present:
                    raise InputError(f"{folder} holds a dataset that this home did not publish; move it away")
                _replace_files(folder, Path(partial))
            number = len(earlier) + 1
            home.store.add(Publication(id=f"{set_name}/{number}", set=set_name, content=content, rows=len(rows)))
    return folder


def _replace_files(folder: Path, written: Path) -> None:
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        if (written / name).exists():
            (written / name).replace(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def _withdraw(folder: Path, names: list[str]) -> None:
    for name in names:
        (folder / name).unlink()
        with suppress(OSError):  # They hold more.
            (folder / "data").rmdir()
            folder.rmdir()


def write_rows(rows: list[Row], folder: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    # Arrow holds only valid UTF-8. The exact bytes of a patch stay in the store.
    table = datasets.Dataset.from_list(json.loads(json.dumps(rows, ensure_ascii=False).encode(errors="replace")))
    (folder / "data").mkdir()
    # Parquet, because the tasks of a source repeat one long list of tests.
    for split in table.unique("split"):
        chosen = table.select([index for index, row in enumerate(rows) if row["split"] == split])
        chosen.to_parquet(folder / f"data/{split}-00000-of-00001.parquet")
