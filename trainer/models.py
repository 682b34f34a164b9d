"""Loading a language model. Needs only torch and transformers."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers


def load_model(name: str) -> Any:
    _keep_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.bfloat16 if _has_fast_bfloat16(device) else torch.float32
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device).eval()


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
