"""Exporting a checkpoint in low precision, as a folder that vLLM can serve."""

import shutil
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home, size_of
from swe_flywheel.infra.storage.staging import staged_beside
from swe_flywheel.infra.text import one_line, parse_choice
from swe_flywheel.trainer.checkpoints.drafts import find_draft
from swe_flywheel.trainer.checkpoints.registry import resolve_model, weights_folder
from swe_flywheel.trainer.job_folder import DRAFT, is_adapter
from swe_flywheel.trainer.sampling.capabilities import unsupported_settings
from swe_flywheel.trainer.sampling.factory import is_endpoint, require_training_packages
from swe_flywheel.trainer.sampling.hardware import this_machine

_ADAPTER = "adapter"


class _ExtraFolders(TypedDict):
    adapter: NotRequired[str]
    """The folder of the LoRA adapter, if the checkpoint is one."""
    draft: NotRequired[str]
    """The folder of the draft model, if the checkpoint has one."""


class ExportedCheckpoint(_ExtraFolders):
    """The result of `flywheel checkpoints export`."""

    checkpoint: str
    precision: str
    model: str
    """The folder of the quantized model."""
    bytes: int


def export_checkpoint(home: Home, name: str, out: Path, precision: str | None) -> ExportedCheckpoint:
    """Write a checkpoint's quantized model to `out`, with its adapter and its draft in subfolders.

    An adapter stays separate from the quantized base model, as it was in training. If it were merged first, its
    small changes would be rounded away.
    """
    checkpoint = resolve_model(home, name)
    if is_endpoint(checkpoint.model):
        raise InputError("an endpoint has no weights to export")
    precision = _choose_precision(home, precision)
    _require_exportable(out)

    weights = weights_folder(home, checkpoint)
    adapter = weights if weights and is_adapter(weights) else None
    model = str(weights) if weights and not adapter else checkpoint.model
    draft = find_draft(home, checkpoint)
    extras = _ExtraFolders()
    with staged_beside(out.resolve()) as partial:
        partial.mkdir()
        _quantize(name, model, precision, partial)
        if adapter:
            shutil.copytree(adapter, partial / _ADAPTER)
            extras["adapter"] = str(out / _ADAPTER)
        if draft:
            shutil.copytree(draft, partial / DRAFT)
            extras["draft"] = str(out / DRAFT)
        partial.rename(out.resolve())  # This fails if the folder is no longer empty.
    return {"checkpoint": checkpoint.id, "precision": precision, "model": str(out), **extras, "bytes": size_of(out)}


def _choose_precision(home: Home, requested: str | None) -> str:
    precision = requested or home.settings.serving.precision
    if not precision:
        raise InputError("give --precision fp8 or nvfp4; `flywheel checkpoints list` shows the unrounded weights")
    return parse_choice(precision, ["fp8", "nvfp4"], "precision")


def _require_exportable(out: Path) -> None:
    """Raise unless `out` is absent or empty, and the packages for quantizing are installed."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another --out")
    require_training_packages()
    if cause := unsupported_settings("transformers", this_machine()).get("precision"):
        raise InputError(f"cannot round weights here: {cause}")


def _quantize(name: str, model: str, precision: str, folder: Path) -> None:
    """Write the quantized `model` to `folder`. `name` is what the user called it."""
    from swe_flywheel.trainer.modeling.internals.torchao_internals import silence_import_warnings

    silence_import_warnings()
    from swe_flywheel.trainer.modeling.quantized_export import write_quantized_model

    try:
        write_quantized_model(model, precision, folder)
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None):  # A failure of the disk or the network, not of the user's input.
            raise
        raise InputError(f"cannot convert {name!r} ({one_line(str(error), 200)})") from error
