"""FP8 and NVFP4 weights, by torchao's rounding. Trainer and sampler both get theirs from here."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

NVFP4_BLOCK = 16
_TINY = 1e-12
"""A weight of zeros would get a scale of zero."""
_FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
"""vLLM joins each of these into one matrix, which has one global scale."""


class Rounded(NamedTuple):
    stored: dict[str, torch.Tensor]
    """Under the names of the compressed-tensors format."""
    value: torch.Tensor
    """What those stand for."""


def rounders(model: Any, precision: str) -> dict[str, Callable[[], Rounded]]:
    """For each linear layer but the head, by name, what rounds the weight that it has when called."""
    head = model.get_output_embeddings()
    layers = {name: one for name, one in model.named_modules() if type(one) is torch.nn.Linear and one is not head}
    if not layers:
        raise ValueError("it has no linear layers to round")
    if any("experts" in name for name, _ in model.named_parameters()):
        raise ValueError("the weights of a mixture of experts cannot be rounded; remove serving.precision")
    if precision == "fp8":
        return {name: partial(_fp8, layer) for name, layer in layers.items()}
    if odd := next((name for name, layer in layers.items() if layer.in_features % NVFP4_BLOCK), None):
        raise ValueError(f"NVFP4 needs a multiple of {NVFP4_BLOCK} inputs, and {odd} has {layers[odd].in_features}")
    return {name: partial(_nvfp4, layer, _fused_with(name, layers)) for name, layer in layers.items()}


def _fused_with(name: str, layers: dict[str, torch.nn.Linear]) -> list[torch.nn.Linear]:
    parent, _, own = name.rpartition(".")
    names = [f"{parent}.{one}" for group in _FUSED if own in group for one in group] or [name]
    return [layers[one] for one in names if one in layers]


def _served(layer: torch.nn.Linear) -> torch.Tensor:
    """The trainer may hold more bits than the sampler, and must round the same number."""
    return layer.weight.detach().to(torch.bfloat16).contiguous()


def _fp8(layer: torch.nn.Linear) -> Rounded:
    from torchao.quantization import Float8Tensor, PerRow

    found = Float8Tensor.from_hp(_served(layer), granularity=PerRow(), hp_value_lb=_TINY)
    return Rounded({"weight": found.qdata, "weight_scale": found.scale}, found.dequantize(torch.float32))


def _nvfp4(layer: torch.nn.Linear, fused: list[torch.nn.Linear]) -> Rounded:
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    scale = per_tensor_amax_to_scale(torch.stack([_served(one).abs().max() for one in fused]).max().clamp(min=_TINY))
    found = NVFP4Tensor.to_nvfp4(_served(layer), per_tensor_scale=scale)
    stored = {"weight_packed": found.qdata, "weight_scale": found.scale, "weight_global_scale": (1 / scale).reshape(1)}
    return Rounded(stored, found.dequantize(torch.float32))
