"""What this machine offers a sampler: its GPUs, its CPU's instructions, and the packages for quantizing."""

import importlib.util
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Machine(NamedTuple):
    """The facts that decide which serving settings can work."""

    capability: float
    """The lowest compute capability among its GPUs, or 0 if it has none."""
    avx512: bool
    quantizers: bool
    """Whether torchao and compressed-tensors are installed."""


@cache
def this_machine() -> Machine:
    """Describe this machine, without importing torch."""
    has_quantizers = all(importlib.util.find_spec(name) for name in ("torchao", "compressed_tensors"))
    return Machine(_lowest_compute_capability(), _has_avx512(), has_quantizers)


def gpu_count() -> int:
    """Return the number of GPUs that torch sees. It is slow to import, so it is asked only if there is a driver."""
    if not shutil.which("nvidia-smi") or importlib.util.find_spec("torch") is None:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_bytes() -> int:
    """Return the memory of the first GPU, or 0."""
    if not gpu_count():
        return 0
    import torch

    return int(torch.cuda.get_device_properties(0).total_memory)


def _lowest_compute_capability() -> float:
    if shutil.which("nvidia-smi"):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
            return min(map(float, subprocess.check_output(query, text=True, timeout=30).split()))
    return 0.0


def _has_avx512() -> bool:
    with suppress(OSError):
        return "avx512f" in Path("/proc/cpuinfo").read_text()
    return False
