"""Publishing a set as a Hugging Face dataset in the home."""

import json
import shutil
from pathlib import Path

from filelock import FileLock

from swe_flywheel.environments.quality import Row, check_quality
from swe_flywheel.environments.records import Publication
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, staged


def publish(home: Home, set_name: str, rows: list[Row]) -> Path | None:
    """Gate the rows and write them, unless exactly these are already published. Returns the folder."""
    folder, content = home.folder("datasets") / set_name, stable_id(rows, home.settings.quality.model_dump())
    with FileLock(home.folder("datasets") / ".lock"):
        if not rows:
            shutil.rmtree(folder, ignore_errors=True)
            return None
        earlier = home.store.find(Publication, set=set_name)
        if not (earlier and earlier[-1].content == content and folder.exists()):
            check_quality(set_name, rows, home.settings.quality)
            with staged(folder) as partial:
                write_rows(rows, partial)
            number = len(earlier) + 1
            home.store.add(Publication(id=f"{set_name}/{number}", set=set_name, content=content, rows=len(rows)))
    return folder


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
