"""Our uses of torchao's tensor subclasses and prototype modules. It is optional, so it is imported only when used."""

import logging
from typing import NamedTuple

import torch

_SMALLEST_MAGNITUDE = 1e-12
"""Without this bound, a weight that is all zeros would get a scale of zero."""


class QuantizedWeight(NamedTuple):
    """A weight matrix of [outputs, inputs] in low precision."""

    codes: torch.Tensor
    """FP8: [outputs, inputs]. NVFP4: bytes of two values each, [outputs, inputs / 2]."""
    scales: torch.Tensor
    """FP8: [outputs, 1]. NVFP4: one for each block, [outputs, inputs / 16]."""
    global_scale: torch.Tensor | None
    """NVFP4 only: a scalar that multiplies every block's scale."""
    dequantized: torch.Tensor
    """The numbers that all this stands for, in float32: [outputs, inputs]."""


def silence_import_warnings() -> None:
    """Hide the warnings that importing torchao logs about kernels and types that we do not use.

    transformers imports torchao wherever it is installed, so call this before importing its models, or peft.
    """
    logging.getLogger("torchao").addFilter(_is_not_about_a_missing_kernel)
    logging.getLogger("torch.utils._pytree").addFilter(_is_not_about_registering_constants)


def _is_not_about_a_missing_kernel(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Failed to load")


def _is_not_about_registering_constants(record: logging.LogRecord) -> bool:
    return "register_constant" not in record.getMessage()


def quantize_fp8(weight: torch.Tensor) -> QuantizedWeight:
    """Round a bfloat16 weight of [outputs, inputs] to FP8, with a scale for each row."""
    from torchao.quantization import Float8Tensor, PerRow

    tensor = Float8Tensor.from_hp(weight, granularity=PerRow(), hp_value_lb=_SMALLEST_MAGNITUDE)
    return QuantizedWeight(tensor.qdata, tensor.scale, None, tensor.dequantize(torch.float32))


def quantize_nvfp4(weight: torch.Tensor, largest_magnitude: torch.Tensor) -> QuantizedWeight:
    """Round a bfloat16 weight of [outputs, inputs] to NVFP4. The scalar `largest_magnitude` sets the global scale."""
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    global_scale = per_tensor_amax_to_scale(largest_magnitude.clamp(min=_SMALLEST_MAGNITUDE))
    tensor = NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=global_scale)
    return QuantizedWeight(tensor.qdata, tensor.scale, global_scale, tensor.dequantize(torch.float32))
