"""Where a home keeps each checkpoint's draft."""

import shutil
from pathlib import Path

from swe_flywheel.infra.home import Home, staged
from swe_flywheel.trainer.job_folder import DRAFT, model_files
from swe_flywheel.trainer.records import Checkpoint


def draft_for(home: Home, checkpoint: Checkpoint) -> Path | None:
    """Its own, or that of its nearest ancestor."""
    if (own := _folder(home, checkpoint.id)).is_dir():
        return own
    return draft_for(home, home.store.require(Checkpoint, checkpoint.parent)) if checkpoint.parent else None


def keep_draft(home: Home, checkpoint: str, weights: Path) -> None:
    """If the step's folder has one."""
    if (weights / DRAFT).is_dir():
        with staged(_folder(home, checkpoint)) as partial:
            for file in model_files(weights / DRAFT):
                shutil.copyfile(file, partial / file.name)


def _folder(home: Home, checkpoint: str) -> Path:
    return home.path / "drafts" / f"{checkpoint}-{home.settings.serving.draft_tokens}"
