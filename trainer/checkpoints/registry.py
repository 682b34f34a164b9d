"""Finding, listing and storing a home's checkpoints: base models, and the weights that jobs trained from them."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import Literal

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, staged_folder
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.job_folder import model_files
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.trainer.sampling.factory import configured_model, is_endpoint

_SHORTEST_ID_PREFIX = 2
_ENDPOINT_WITHOUT_LOGIN = re.compile(r"https?://[^/?#@\s]+(/[^?#\s]*)?(#.+)?", re.I)


class CheckpointFields(TypedDict):
    """A `Checkpoint` as JSON. It is the result of the warm start stage."""

    id: str
    model: str
    kind: Literal["base", "warm start", "rl"]
    parent: str | None
    weights: str | None


class ListedCheckpoint(CheckpointFields):
    """One row of `flywheel checkpoints list`."""

    promoted: bool
    """Whether it is the currently promoted checkpoint of its base model."""
    folder: str | None
    """Where its weights are. None for a base model."""


def checkpoint_fields(checkpoint: Checkpoint) -> CheckpointFields:
    """Return a checkpoint as JSON."""
    return CheckpointFields(
        id=checkpoint.id,
        model=checkpoint.model,
        kind=checkpoint.kind,
        parent=checkpoint.parent,
        weights=checkpoint.weights,
    )


def base_checkpoint(model: str) -> Checkpoint:
    """Return the checkpoint of an untrained model, given its folder, its name on the hub or its URL."""
    name = str(Path(model).resolve()) if Path(model).is_dir() else model
    return Checkpoint(id=stable_id("base", name), model=name, kind="base")


def promoted_checkpoint(home: Home, model: str | None = None) -> Checkpoint | None:
    """Return the checkpoint that was promoted last, among those of the base `model` if one is given."""
    for comparison in reversed(home.store.find(Comparison)):
        if comparison.promoted and model in (None, comparison.model):
            return home.store.require(Checkpoint, comparison.candidate)
    return None


def list_checkpoints(home: Home) -> list[ListedCheckpoint]:
    """List the home's checkpoints, oldest first."""
    checkpoints = home.store.find(Checkpoint)
    models = {checkpoint.model for checkpoint in checkpoints}
    promoted_ids = {promoted.id for model in models if (promoted := promoted_checkpoint(home, model))}
    rows: list[ListedCheckpoint] = []
    for checkpoint in checkpoints:
        folder = weights_folder(home, checkpoint)
        rows.append(
            {
                **checkpoint_fields(checkpoint),
                "promoted": checkpoint.id in promoted_ids,
                "folder": str(folder) if folder else None,
            }
        )
    return rows


def earlier_checkpoints(store: Store, current: Checkpoint, count: int) -> list[Checkpoint]:
    """Return the latest `count` other checkpoints that were trained from the same base model, promoted or not."""
    same_model = store.find(Checkpoint, model=current.model)
    others = [checkpoint for checkpoint in same_model if checkpoint.kind != "base" and checkpoint.id != current.id]
    return others[max(0, len(others) - count) :]


def resolve_model(home: Home, name: str | None) -> Checkpoint:
    """Return the checkpoint that a user means by `name`.

    That is a checkpoint's id or the start of one, `base`, `promoted`, a folder, a name on the hub or an endpoint's
    URL. None means the configured model's promoted checkpoint, or that model itself if it has none.
    """
    configured = base_checkpoint(configured_model(home.settings))
    if name is None:
        return promoted_checkpoint(home, configured.model) or configured
    if name.lower() == "base":
        # With `--model`, this home may have trained another model than the default one.
        trained = [checkpoint for checkpoint in home.store.find(Checkpoint) if checkpoint.kind != "base"]
        is_default = "name" not in home.settings.model.model_fields_set
        return base_checkpoint(trained[-1].model) if trained and is_default else configured
    if name.lower() == "promoted":
        if promoted := promoted_checkpoint(home):
            return promoted
        raise InputError("no checkpoint has been promoted in this home; name a checkpoint's id, or `base`")
    if is_endpoint(name):
        return base_checkpoint(_endpoint_address(name, home.settings.endpoint.name))
    stored = home.store.find_by_prefix(Checkpoint, name) if len(name) >= _SHORTEST_ID_PREFIX else None
    return stored or base_checkpoint(name)


def _endpoint_address(address: str, default_model: str | None) -> str:
    """Return `URL#MODEL`, or `URL` if no model is named. Refuse a login or a query, since the address is stored."""
    if not _ENDPOINT_WITHOUT_LOGIN.fullmatch(address):
        raise InputError("an endpoint is http(s)://HOST/PATH or ...#MODEL, with its key in endpoint.key_variable")
    return address if "#" in address or not default_model else f"{address}#{default_model}"


def weights_folder(home: Home, checkpoint: Checkpoint) -> Path | None:
    """Return the folder of a checkpoint's LoRA adapter or full weights, or None for a base model."""
    return None if checkpoint.kind == "base" else home.path / "checkpoints" / checkpoint.id


def keep_weights(
    home: Home, name: str, parent: Checkpoint, kind: Literal["warm start", "rl"], weights: Path
) -> Checkpoint:
    """Copy a job's weights into the home, and return their record.

    The caller stores the record after everything else, since a stored record means that the job is finished.
    """
    with staged_folder(home.folder("checkpoints") / name) as partial:
        for file in model_files(weights):
            shutil.copyfile(file, partial / file.name)
    return Checkpoint(id=name, model=parent.model, kind=kind, parent=parent.id, weights=_hash_weights(weights))


def _hash_weights(weights: Path) -> str:
    hashed = hashlib.sha256()
    for file in sorted(weights.glob("*.safetensors")):
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: hashed)
    return hashed.hexdigest()
