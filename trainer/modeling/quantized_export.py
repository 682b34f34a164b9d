"""Writing a model in low precision, in the compressed-tensors format that vLLM and transformers load."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.quantize import NVFP4_BLOCK, rounders

_NVFP4 = {"num_bits": 4, "strategy": "tensor_group", "group_size": NVFP4_BLOCK, "scale_dtype": "torch.float8_e4m3fn"}
_SCHEMES: dict[str, tuple[str, dict[str, Any]]] = {
    "fp8": ("float-quantized", {"num_bits": 8, "strategy": "channel"}),
    "nvfp4": ("nvfp4-pack-quantized", _NVFP4),
}


def convert(source: str, precision: str, folder: Path) -> None:
    """Only the weights of linear layers are rounded. Activations, embeddings and the head stay in bfloat16."""
    model = load_model(source, "cpu", torch.bfloat16)
    tensors = dict(model.state_dict())
    head = next(name for name, one in model.named_modules() if one is model.get_output_embeddings())
    if model.get_output_embeddings().weight is model.get_input_embeddings().weight:
        del tensors[f"{head}.weight"]
    for name, rounder in rounders(model, precision).items():
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{part}": one.contiguous() for part, one in rounder().stored.items()}
    layout, weights = _SCHEMES[precision]
    scheme = {"targets": ["Linear"], "format": layout, "weights": weights | {"type": "float", "symmetric": True}}
    model.config.quantization_config = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layout,
        "config_groups": {"group_0": scheme},
        "ignore": [head],
    }
    for part in (model.config, model.generation_config, transformers.AutoTokenizer.from_pretrained(source)):
        part.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


class Converted:
    """A sampler's copies in low precision: of its base model, and of the latest full weights."""

    def __init__(self, base: str, precision: str | None = None, parent: Path | None = None) -> None:
        self._base, self._precision, self._made = base, precision, dict[str, Path]()
        self._folder = tempfile.TemporaryDirectory(dir=parent) if precision else None

    def __call__(self, source: str) -> str:
        if not (self._precision and self._folder):
            return source
        if source not in self._made:
            for old in self._made.keys() - {self._base}:
                shutil.rmtree(self._made.pop(old))
            convert(source, self._precision, folder := Path(tempfile.mkdtemp(dir=self._folder.name)))
            self._made[source] = folder
        return str(self._made[source])
