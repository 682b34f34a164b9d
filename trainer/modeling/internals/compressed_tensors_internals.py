"""The tensor names and the configuration of the compressed-tensors format, which we write without its package."""

from typing import Any

import torch

from swe_flywheel.trainer.modeling.internals.torchao_internals import QuantizedWeight

NVFP4_BLOCK = 16
"""How many neighbouring inputs share a scale."""
_METHOD = "compressed-tensors"
_FORMATS = {"fp8": "float-quantized", "nvfp4": "nvfp4-pack-quantized"}
_WEIGHT_SCHEMES: dict[str, dict[str, object]] = {
    "fp8": {"num_bits": 8, "strategy": "channel"},
    "nvfp4": {
        "num_bits": 4,
        "strategy": "tensor_group",
        "group_size": NVFP4_BLOCK,
        "scale_dtype": "torch.float8_e4m3fn",
    },
}


def stored_tensors(weight: QuantizedWeight) -> dict[str, torch.Tensor]:
    """Return the tensors that take the place of a layer's `weight` in the file, by their names within the layer."""
    if weight.global_scale is None:
        return {"weight": weight.codes, "weight_scale": weight.scales}
    # The format divides by the global scale, where torchao multiplies.
    inverse_scale = (1 / weight.global_scale).reshape(1)
    return {"weight_packed": weight.codes, "weight_scale": weight.scales, "weight_global_scale": inverse_scale}


def quantization_config(precision: str, head: str) -> dict[str, Any]:
    """Return config.json's entry for a model whose linear layers are quantized, all but the one named `head`."""
    weights = _WEIGHT_SCHEMES[precision] | {"type": "float", "symmetric": True}
    return {
        "quant_method": _METHOD,
        "quantization_status": "compressed",
        "format": _FORMATS[precision],
        "config_groups": {"group_0": {"targets": ["Linear"], "format": _FORMATS[precision], "weights": weights}},
        "ignore": [head],
    }


def is_compressed(config: Any) -> bool:
    """Return whether a model's configuration says that its weights are in this format."""
    quantization = getattr(config, "quantization_config", None) or {}
    return bool(quantization.get("quant_method") == _METHOD)
