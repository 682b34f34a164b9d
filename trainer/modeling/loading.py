"""Loading a language model, and choosing its device and number format."""

import ctypes
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
import transformers

from swe_flywheel.trainer.modeling.internals.compressed_tensors_internals import is_compressed
from swe_flywheel.trainer.modeling.internals.torch_internals import prepack_linear

_DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32}
# Parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def load_model(name: str, device: str | None = None, dtype: torch.dtype | Literal["auto"] | None = None) -> Any:
    """Load a causal language model from a folder or the hub, in evaluation mode. "auto" is the dtype of its files."""
    _keep_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "You passed `quantization_config`")
    options = {"dtype": dtype or compute_dtype()}
    if is_compressed(transformers.AutoConfig.from_pretrained(name)):
        # transformers has no kernels for compressed weights, and would otherwise expand them in the first forward pass.
        options["quantization_config"] = transformers.CompressedTensorsConfig(dequantize=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    return model.to(device or default_device()).eval()


def prepack_weights(model: Any) -> None:
    """Speed up a bfloat16 model on a CPU, where oneDNN would rearrange each matrix again for every token.

    The model can then no longer be trained.
    """
    if model.device.type == "cpu" and model.dtype == torch.bfloat16 and _has_fast_bfloat16("cpu"):
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                prepack_linear(layer)


def default_device() -> str:
    """Return "cuda" if there is a GPU, and otherwise "cpu"."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def compute_dtype() -> torch.dtype:
    """Return the dtype that `FLYWHEEL_DTYPE` names, or else bfloat16 where it is fast and float32 elsewhere."""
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
    """Stop glibc from returning each large tensor's memory to the kernel, which makes the next fault it in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_MMAP_MAX, 0)
