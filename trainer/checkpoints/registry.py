"""Checkpoints: base models, and the weights that jobs write for them."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import Any, Literal

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, staged
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.job_folder import model_files
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.trainer.sampling.factory import configured_model, is_endpoint

_SHORTEST_ID = 2


def base_checkpoint(model: str) -> Checkpoint:
    name = str(Path(model).resolve()) if Path(model).is_dir() else model
    return Checkpoint(id=stable_id("base", name), model=name, kind="base")


def promoted_checkpoint(home: Home, model: str | None = None) -> Checkpoint | None:
    """The latest that was promoted, of those on `model` if one is given."""
    winners = [one for one in home.store.find(Comparison) if one.promoted and model in (None, one.model)]
    return home.store.require(Checkpoint, winners[-1].candidate) if winners else None


def list_checkpoints(home: Home) -> list[dict[str, Any]]:
    stored = home.store.find(Checkpoint)
    best = {found.id for model in {one.model for one in stored} if (found := promoted_checkpoint(home, model))}
    return [
        one.model_dump() | {"promoted": one.id in best, "folder": (folder := adapter_folder(home, one)) and str(folder)}
        for one in stored
    ]


def earlier_checkpoints(store: Store, current: Checkpoint, count: int) -> list[Checkpoint]:
    """The latest others that were trained from its model, promoted or not."""
    others = [one for one in store.find(Checkpoint, model=current.model) if one.kind != "base" and one.id != current.id]
    return others[max(0, len(others) - count) :]


def resolve_model(home: Home, name: str | None) -> Checkpoint:
    """A checkpoint's id, `base`, `promoted`, a folder, a name on the hub or a URL. By default, the best there is."""
    configured = base_checkpoint(configured_model(home.settings))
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
    if is_endpoint(name):
        return base_checkpoint(_endpoint_address(name, home.settings.endpoint.name))
    stored = home.store.matching(Checkpoint, name) if len(name) >= _SHORTEST_ID else None
    return stored or base_checkpoint(name)


def _endpoint_address(address: str, model: str | None) -> str:
    """It is stored, so it may hold no login."""
    if not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?(#.+)?", address, re.I):
        raise InputError("an endpoint is http(s)://HOST/PATH or ...#MODEL, with its key in endpoint.key_variable")
    return address if "#" in address or not model else f"{address}#{model}"


def adapter_folder(home: Home, checkpoint: Checkpoint) -> Path | None:
    return None if checkpoint.kind == "base" else home.path / "checkpoints" / checkpoint.id


def keep_weights(
    home: Home, name: str, parent: Checkpoint, kind: Literal["warm start", "rl"], weights: Path
) -> Checkpoint:
    """Copy a job's weights into the home. The caller stores the record, last."""
    with staged(home.folder("checkpoints") / name) as partial:
        for file in model_files(weights):
            shutil.copyfile(file, partial / file.name)
    return Checkpoint(id=name, model=parent.model, kind=kind, parent=parent.id, weights=_digest(weights))


def _digest(weights: Path) -> str:
    hashed = hashlib.sha256()
    for file in sorted(weights.glob("*.safetensors")):
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: hashed)
    return hashed.hexdigest()
