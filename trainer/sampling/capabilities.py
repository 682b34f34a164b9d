"""Which `[serving]` settings each sampler supports on this hardware, and how it rounds under them."""

from typing import Literal

from swe_flywheel.infra.doctor import Check
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.trainer.sampling.hardware import Machine, this_machine
from swe_flywheel.trainer.sampling.vllm.installation import installed_python

SamplerBackend = Literal["transformers", "vllm", "url"]
"""In this process, in a vLLM server that we start, or in someone else's vLLM server."""
_BACKEND_NAMES = {"transformers": "the transformers sampler", "vllm": "vLLM", "url": "a server at sampler.url"}

_VLLM_ONLY_SETTINGS = ("prefill_delay_ms", "kv_budget", "kv_cache")
_SETTINGS = (*_VLLM_ONLY_SETTINGS, "speculation", "precision")

VLLM_CAPABILITY = 7.5
"""The lowest compute capability that vLLM's own build runs on."""
_KERNEL_CAPABILITY = {"precision": 7.5, "kv_cache": 8.0}
"""The lowest compute capability for which vLLM has each setting's kernels."""
_NO_GPU = "vLLM's own build needs a GPU; set sampler.python to a Python with a build for CPUs, or set sampler.url"


def unsupported_settings(backend: SamplerBackend, machine: Machine) -> dict[str, str]:
    """Return the `[serving]` settings that would not work with this sampler on this machine, each with the reason.

    With someone else's server, a precision is allowed whatever the hardware: it only tells the trainer how to round.
    """
    reasons = {} if machine.quantizers else {"precision": "it needs pip install '.[quantize]'"}
    if backend == "transformers":
        reasons |= dict.fromkeys(_VLLM_ONLY_SETTINGS, "it needs vLLM")
    elif backend == "url":
        reasons |= dict.fromkeys(("prefill_delay_ms", "speculation"), "it needs a server that we start")
    elif not machine.capability:
        reasons["speculation"] = "its CPU build speculates from the wrong distribution"
        reasons["precision"] = "its CPU build has no kernels for these weights"
        if not machine.avx512:
            reasons["kv_cache"] = "its CPU build needs AVX-512 for that"
    else:
        for name, needed in _KERNEL_CAPABILITY.items():
            if machine.capability < needed:
                reasons[name] = f"it needs a GPU of compute capability {needed}, and this one has {machine.capability}"
    return reasons


def require_support(settings: Settings, backend: SamplerBackend) -> None:
    """Raise if the settings ask for something that this sampler cannot do on this machine."""
    requested = settings.serving.model_dump(include=set(_SETTINGS), exclude_defaults=True)
    if not requested:
        return
    for name, reason in unsupported_settings(backend, this_machine()).items():
        if name in requested:
            raise InputError(
                f"serving.{name} does not work with {_BACKEND_NAMES[backend]} here: {reason}; see `flywheel doctor`"
            )


def fp8_attention_mode(settings: Settings) -> Literal["cache", "scores"] | None:
    """Return how much of attention the trainer rounds to FP8: nothing, only the KV cache, or the scores too.

    Rounding the scores takes attention that is not fused, so it is done only on request.
    """
    options = settings.serving
    if not options.kv_cache:
        return None
    return "scores" if options.fp8_attention else "cache"


def cache_truncates(settings: Settings) -> bool:
    """Return whether the FP8 KV cache rounds toward zero, as it does in vLLM's CPU kernels but not on a GPU."""
    options = settings.serving
    if not options.kv_cache:
        return False
    if options.fp8_truncates is not None:
        return options.fp8_truncates
    return not settings.sampler.url and not this_machine().capability


def serving_checks(settings: Settings, chosen: SamplerBackend) -> list[Check]:
    """Return a line of `flywheel doctor` for each sampler, which lists the settings that it supports.

    Only the `chosen` sampler's can fail: if it cannot run here, or if the settings ask for more than it supports.
    """
    backends: list[SamplerBackend] = ["transformers", "vllm"]
    if chosen not in backends:
        backends.append(chosen)
    return [_serving_check(settings, backend, is_chosen=backend == chosen) for backend in backends]


def _serving_check(settings: Settings, backend: SamplerBackend, is_chosen: bool) -> Check:
    unsupported = unsupported_settings(backend, this_machine())
    supported = [name for name in _SETTINGS if name not in unsupported]
    detail = f"supports {', '.join(supported) or 'none of [serving]'}"
    fixes = []
    if is_chosen:
        requested = settings.serving.model_dump(exclude_defaults=True)
        fixes = [f"remove serving.{name}: {reason}" for name, reason in unsupported.items() if name in requested]
    if backend == "vllm" and not installed_python(settings):
        detail = f"not installed until it is first needed; then it {detail}"
        if is_chosen and not this_machine().capability:
            fixes.append(_NO_GPU)
    return Check(f"serving: {backend}", not fixes, detail, "; ".join(fixes))
