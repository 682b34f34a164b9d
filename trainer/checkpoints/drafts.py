"""Storing and finding a checkpoint's draft model, which the sampler uses for speculative decoding."""

import shutil
from pathlib import Path

from swe_flywheel.infra.home import Home, staged_folder
from swe_flywheel.trainer.job_folder import DRAFT, model_files
from swe_flywheel.trainer.records import Checkpoint


def find_draft(home: Home, checkpoint: Checkpoint) -> Path | None:
    """Return the folder of the checkpoint's draft, or else that of its nearest ancestor that has one."""
    folder = _draft_folder(home, checkpoint.id)
    if folder.is_dir():
        return folder
    if checkpoint.parent:
        return find_draft(home, home.store.require(Checkpoint, checkpoint.parent))
    return None


def keep_draft(home: Home, checkpoint_id: str, weights: Path) -> None:
    """Copy the draft from a job's `weights` folder into the home, if that folder has one."""
    if (weights / DRAFT).is_dir():
        with staged_folder(_draft_folder(home, checkpoint_id)) as partial:
            for file in model_files(weights / DRAFT):
                shutil.copyfile(file, partial / file.name)


def _draft_folder(home: Home, checkpoint_id: str) -> Path:
    return home.path / "drafts" / f"{checkpoint_id}-{home.settings.serving.draft_tokens}"
