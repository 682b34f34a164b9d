"""Which of the `[serving]` settings each sampler supports on this hardware."""

import importlib.util
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from swe_flywheel.infra.doctor import Check
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.schema import Settings
from swe_flywheel.trainer.sampling.vllm.installation import installed_python

Backend = Literal["transformers", "vllm", "url"]
_NAMES = {"transformers": "the transformers sampler", "vllm": "vLLM", "url": "a server at sampler.url"}
_WEIGHTS, _KV_CACHE, _FP8_ATTENTION = 7.5, 8.0, 9.0
"""The compute capability from which vLLM has kernels for each."""
_SCHEDULING = ("prefill_delay_ms", "kv_budget", "kv_cache")
FEATURES = (*_SCHEDULING, "speculation", "precision")
VLLM_CAPABILITY = 7.5
"""The least that vLLM's own build runs on."""
_NO_GPU = "vLLM's own build needs a GPU; set sampler.python to a Python with a build for CPUs, or set sampler.url"


class Machine(NamedTuple):
    capability: float
    """Of the least of its GPUs, or 0 with none."""
    avx512: bool
    quantizers: bool


@cache
def this_machine() -> Machine:
    capability, flags = 0.0, ""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        if shutil.which("nvidia-smi"):
            asked = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
            capability = min(map(float, subprocess.check_output(asked, text=True, timeout=30).split()))
    with suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text()
    return Machine(
        capability, "avx512f" in flags, all(map(importlib.util.find_spec, ("torchao", "compressed_tensors")))
    )


def obstacles(backend: Backend, machine: Machine) -> dict[str, str]:
    """Why not, for each setting that would not work. On someone else's server, a precision only tells the trainer."""
    found = dict[str, str]()
    if backend == "transformers":
        found |= dict.fromkeys(_SCHEDULING, "it needs vLLM")
    elif backend == "url":
        found |= dict.fromkeys(("prefill_delay_ms", "speculation"), "it needs a server that we start")
    elif not machine.capability:
        found["speculation"] = "its CPU build speculates from the wrong distribution"
        found["precision"] = "its CPU build has no kernels for these weights"
        found |= {} if machine.avx512 else {"kv_cache": "its CPU build needs AVX-512 for that"}
    else:
        needs = {"precision": _WEIGHTS, "kv_cache": _KV_CACHE}
        told = "it needs a GPU of compute capability {}, and this one has {}"
        found |= {name: told.format(at, machine.capability) for name, at in needs.items() if machine.capability < at}
    return found if machine.quantizers else {"precision": "it needs pip install '.[quantize]'"} | found


def require_support(settings: Settings, backend: Backend) -> None:
    asked = settings.serving.model_dump(include=set(FEATURES), exclude_defaults=True)
    for name, cause in obstacles(backend, this_machine()).items() if asked else ():
        if name in asked:
            raise InputError(
                f"serving.{name} does not work with {_NAMES[backend]} here: {cause}; see `flywheel doctor`"
            )


def attention_of(settings: Settings) -> Literal["cache", "scores"] | None:
    """How much of attention the sampler has in FP8."""
    options = settings.serving
    if not options.kv_cache:
        return None
    guessed = not settings.sampler.url and this_machine().capability >= _FP8_ATTENTION
    return "scores" if (guessed if options.fp8_attention is None else options.fp8_attention) else "cache"


def cache_truncates(settings: Settings) -> bool:
    """vLLM's CPU kernels drop the bits that FP8 has no room for. Its GPU kernels round to the nearest value."""
    options = settings.serving
    if not options.kv_cache:
        return False
    guessed = not settings.sampler.url and not this_machine().capability
    return guessed if options.fp8_truncates is None else options.fp8_truncates


def serving_checks(settings: Settings, chosen: Backend) -> list[Check]:
    """One for each sampler. That of the chosen one fails if it cannot run, or the settings ask for more."""
    asked, checks = settings.serving.model_dump(exclude_defaults=True), []
    for backend in dict.fromkeys(("transformers", "vllm", chosen)):
        found = obstacles(backend, this_machine())
        detail = f"supports {', '.join(name for name in FEATURES if name not in found) or 'none of [serving]'}"
        mends = [f"remove serving.{name}: {why}" for name, why in found.items() if name in asked and backend == chosen]
        if backend == "vllm" and not installed_python(settings):
            detail = f"not installed until it is first needed; then it {detail}"
            mends += [_NO_GPU] if backend == chosen and not this_machine().capability else []
        checks.append(Check(f"serving: {backend}", not mends, detail, "; ".join(mends)))
    return checks
