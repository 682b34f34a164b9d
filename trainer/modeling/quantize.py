"""Quantizing a model's linear layers to FP8 or NVFP4. The trainer and the sampler both round here, so they agree."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from swe_flywheel.trainer.modeling.internals.compressed_tensors_internals import NVFP4_BLOCK
from swe_flywheel.trainer.modeling.internals.torchao_internals import QuantizedWeight, quantize_fp8, quantize_nvfp4

Quantizer = Callable[[], QuantizedWeight]
"""Quantizes the weight that a layer has at the time of the call."""

_FUSED_LAYERS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
"""vLLM joins each of these into one matrix, which has one global scale."""


def layer_quantizers(model: Any, precision: str) -> dict[str, Quantizer]:
    """Return a quantizer for each linear layer but the output head, by name. Raise `ValueError` for an unfit model."""
    head = model.get_output_embeddings()
    layers = {
        name: layer for name, layer in model.named_modules() if type(layer) is torch.nn.Linear and layer is not head
    }
    if not layers:
        raise ValueError("it has no linear layers to round")
    if any("experts" in name for name, _ in model.named_parameters()):
        raise ValueError("the weights of a mixture of experts cannot be rounded; remove serving.precision")
    if precision == "fp8":
        return {name: partial(_quantize_fp8_layer, layer) for name, layer in layers.items()}
    for name, layer in layers.items():
        if layer.in_features % NVFP4_BLOCK:
            raise ValueError(f"NVFP4 needs a multiple of {NVFP4_BLOCK} inputs, and {name} has {layer.in_features}")
    return {name: partial(_quantize_nvfp4_layer, layer, _fused_with(name, layers)) for name, layer in layers.items()}


def _fused_with(name: str, layers: dict[str, torch.nn.Linear]) -> list[torch.nn.Linear]:
    """Return the layers that vLLM joins into one matrix with the named layer, itself included."""
    parent, _, last_part = name.rpartition(".")
    names = [f"{parent}.{sibling}" for group in _FUSED_LAYERS if last_part in group for sibling in group] or [name]
    return [layers[fused] for fused in names if fused in layers]


def _served_weight(layer: torch.nn.Linear) -> torch.Tensor:
    """Return a weight in bfloat16. The trainer may hold more bits than the sampler, but must round the same numbers."""
    return layer.weight.detach().to(torch.bfloat16).contiguous()


def _quantize_fp8_layer(layer: torch.nn.Linear) -> QuantizedWeight:
    return quantize_fp8(_served_weight(layer))


def _quantize_nvfp4_layer(layer: torch.nn.Linear, fused: list[torch.nn.Linear]) -> QuantizedWeight:
    largest_magnitude = torch.stack([_served_weight(sibling).abs().max() for sibling in fused]).max()
    return quantize_nvfp4(_served_weight(layer), largest_magnitude)
