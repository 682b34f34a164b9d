"""Checkpoints: base models, and the adapters that jobs write on them."""

import shutil
from pathlib import Path
from typing import Literal

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home, staged
from swe_flywheel.trainer.job_folder import ADAPTER_FILES
from swe_flywheel.trainer.records import Checkpoint, Comparison

_SHORTEST_ID = 2


def base_checkpoint(model: str) -> Checkpoint:
    name = str(Path(model).resolve()) if Path(model).is_dir() else model
    return Checkpoint(id=stable_id("base", name), model=name, kind="base")


def promoted_checkpoint(home: Home, model: str | None = None) -> Checkpoint | None:
    """The latest that was promoted, of those on `model` if one is given."""
    winners = [one for one in home.store.find(Comparison) if one.promoted and model in (None, one.model)]
    return home.store.require(Checkpoint, winners[-1].candidate) if winners else None


def resolve_model(home: Home, name: str | None) -> Checkpoint:
    """A checkpoint's id, `base`, `promoted`, a folder or a name on the hub. By default, the best there is."""
    configured = base_checkpoint(home.settings.model.name)
    if name is None:
        return promoted_checkpoint(home, configured.model) or configured
    if name.lower() == "base":
        # The base of what this home trained, which `--model` may have made another than the configured one.
        trained = [one for one in home.store.find(Checkpoint) if one.kind != "base"]
        is_default = "name" not in home.settings.model.model_fields_set
        return base_checkpoint(trained[-1].model) if trained and is_default else configured
    if name.lower() == "promoted":
        if promoted := promoted_checkpoint(home):
            return promoted
        raise InputError("no checkpoint has been promoted in this home; name a checkpoint's id, or `base`")
    if "://" in name:
        raise InputError("models are loaded through transformers, not from an endpoint; give a name or a folder")
    stored = home.store.matching(Checkpoint, name) if len(name) >= _SHORTEST_ID else None
    return stored or base_checkpoint(name)


def adapter_folder(home: Home, checkpoint: Checkpoint) -> Path | None:
    return None if checkpoint.kind == "base" else home.path / "checkpoints" / checkpoint.id


def keep_weights(
    home: Home, name: str, parent: Checkpoint, kind: Literal["warm start", "rl"], weights: Path
) -> Checkpoint:
    """Copy a job's adapter into the home. The caller stores the record, last."""
    with staged(home.folder("checkpoints") / name) as partial:
        for file in ADAPTER_FILES:
            shutil.copyfile(weights / file, partial / file)
    content = digest((weights / ADAPTER_FILES[-1]).read_bytes())
    return Checkpoint(id=name, model=parent.model, kind=kind, parent=parent.id, weights=content)
