"""Loading a language model. Needs only torch and transformers."""

import ctypes
import os
import sys
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

_DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32}
_USUAL_ROWS = 32


def load_model(name: str, device: str | None = None, dtype: torch.dtype | None = None) -> Any:
    _keep_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    dtype = dtype or compute_dtype()
    warnings.filterwarnings("ignore", "You passed `quantization_config`")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **_expansion(name))
    return model.to(device or default_device()).eval()


def _expansion(name: str) -> dict[str, Any]:
    """transformers has no kernels for compressed weights, and would expand them in the first forward pass."""
    stored = getattr(transformers.AutoConfig.from_pretrained(name), "quantization_config", None) or {}
    if stored.get("quant_method") != "compressed-tensors":
        return {}
    return {"quantization_config": transformers.CompressedTensorsConfig(dequantize=True)}


def lay_out_weights(model: Any) -> Any:
    """For sampling only. On a CPU, oneDNN would rearrange each bfloat16 matrix again for every token."""
    if (model.device.type, model.dtype) == ("cpu", torch.bfloat16) and _has_fast_bfloat16("cpu"):
        for layer in (one for one in model.modules() if type(one) is torch.nn.Linear):
            with suppress(AttributeError, RuntimeError):  # A build may lack these private operators.
                weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _USUAL_ROWS)
                layer.forward = partial(_linear, torch.ops.mkldnn._linear_pointwise, weight, layer.bias)  # type: ignore[method-assign]
    return model


def _linear(operator: Any, weight: torch.Tensor, bias: torch.Tensor | None, given: torch.Tensor) -> Any:
    return operator(given, weight, bias, "none", [], "")


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def compute_dtype() -> torch.dtype:
    """`FLYWHEEL_DTYPE` may name one."""
    if name := os.environ.get("FLYWHEEL_DTYPE", "").strip().lower():
        if name not in _DTYPES:
            raise ValueError(f"FLYWHEEL_DTYPE is {name!r}; it may be {' or '.join(_DTYPES)}")
        return _DTYPES[name]
    return torch.bfloat16 if _has_fast_bfloat16(default_device()) else torch.float32


def _has_fast_bfloat16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported())
    with suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text()
        return "avx512_bf16" in flags or "amx_bf16" in flags
    return False


def _keep_freed_memory() -> None:
    """glibc hands every large tensor back to the kernel, and the next one faults it all in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_max = -1, -4
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_max, 0)
