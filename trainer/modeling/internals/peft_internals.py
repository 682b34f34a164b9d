"""Our reading of the tensor names in peft's adapter files, by which the sampler applies an adapter without peft."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

from swe_flywheel.trainer.job_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS

_PREFIX = "base_model.model."
_DOWN_SUFFIX = ".lora_A.weight"
_UP_SUFFIX = ".lora_B.weight"


class LoraUpdate(NamedTuple):
    """A change of `up @ down` to one layer's weight. Both are in float32."""

    down: torch.Tensor
    """[rank, inputs]"""
    up: torch.Tensor
    """[outputs, rank], with the adapter's scale multiplied in."""


def read_lora(adapter: Path, device: str) -> dict[str, LoraUpdate]:
    """Read an adapter's folder, and return each layer's update by the layer's name in the base model."""
    config = json.loads((adapter / ADAPTER_CONFIG).read_text())
    scale = config["lora_alpha"] / config["r"]
    tensors = load_file(adapter / ADAPTER_WEIGHTS, device=device)
    layers = [key.removesuffix(_DOWN_SUFFIX) for key in tensors if key.endswith(_DOWN_SUFFIX)]
    return {
        layer.removeprefix(_PREFIX): LoraUpdate(
            down=tensors[layer + _DOWN_SUFFIX].float(), up=tensors[layer + _UP_SUFFIX].float() * scale
        )
        for layer in layers
    }


def write_nested_adapter(adapter: Path, folder: Path) -> None:
    """Copy an adapter of a multimodal model's text decoder, and name its layers as vLLM does, within the whole model.

    transformers loads some such models without their other parts, and vLLM silently ignores the names that gives.
    """
    tensors = load_file(adapter / ADAPTER_WEIGHTS)
    nested = {
        key
        if "language_model." in key
        else key.replace(f"{_PREFIX}model.", f"{_PREFIX}language_model.model.", 1): value
        for key, value in tensors.items()
    }
    save_file(nested, folder / ADAPTER_WEIGHTS)
    shutil.copy(adapter / ADAPTER_CONFIG, folder)
