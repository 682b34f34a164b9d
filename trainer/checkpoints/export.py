"""Writing a checkpoint as a folder that vLLM serves."""

import shutil
from pathlib import Path
from typing import Any

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home, size_of
from swe_flywheel.infra.storage.staging import staged_beside
from swe_flywheel.infra.text import choice, one_line
from swe_flywheel.trainer.checkpoints.drafts import draft_for
from swe_flywheel.trainer.checkpoints.registry import adapter_folder, resolve_model
from swe_flywheel.trainer.job_folder import DRAFT, is_adapter
from swe_flywheel.trainer.sampling.capabilities import obstacles, this_machine
from swe_flywheel.trainer.sampling.factory import is_endpoint, require_training_packages


def export_checkpoint(home: Home, name: str, out: Path, precision: str | None) -> dict[str, Any]:
    """An adapter stays beside the rounded base, as it was trained. Merged first, it would be rounded away."""
    checkpoint = resolve_model(home, name)
    if is_endpoint(checkpoint.model):
        raise InputError("an endpoint has no weights to export")
    if not (wanted := precision or home.settings.serving.precision):
        raise InputError("give --precision fp8 or nvfp4; `flywheel checkpoints list` shows the unrounded weights")
    wanted = choice(wanted, ["fp8", "nvfp4"], "precision")
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another --out")
    require_training_packages()
    if cause := obstacles("transformers", this_machine()).get("precision"):
        raise InputError(f"cannot round weights here: {cause}")
    from swe_flywheel.trainer.modeling.quantized_export import convert

    weights = adapter_folder(home, checkpoint)
    adapter = weights if weights and is_adapter(weights) else None
    beside = {name: one for name, one in {"adapter": adapter, DRAFT: draft_for(home, checkpoint)}.items() if one}
    with staged_beside(out.resolve()) as partial:
        partial.mkdir()
        try:
            convert(str(weights) if weights and not adapter else checkpoint.model, wanted, partial)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(f"cannot convert {name!r} ({one_line(str(error), 200)})") from error
        for part, source in beside.items():
            shutil.copytree(source, partial / part)
        partial.rename(out.resolve())  # It fails if the folder is no longer empty.
    parts = {part: str(out / part) for part in beside}
    return {"checkpoint": checkpoint.id, "precision": wanted, "model": str(out), **parts, "bytes": size_of(out)}
