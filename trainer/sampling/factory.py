"""Choosing a model's sampler. One is open at a time, since it holds a model's worth of memory."""

import importlib.util
import os
import shutil

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import Settings
from swe_flywheel.infra.text import one_line
from swe_flywheel.trainer.sampling.capabilities import VLLM_CAPABILITY, Backend, require_support, this_machine
from swe_flywheel.trainer.sampling.openai_endpoint import EndpointSampler
from swe_flywheel.trainer.sampling.protocol import Sampler

GPU_MODEL, _GPU_MODEL_BYTES = "Qwen/Qwen3-4B-Instruct-2507", 38 << 30
_open: dict[str, Sampler] = {}


def is_endpoint(model: str) -> bool:
    return "://" in model


def require_training_packages() -> None:
    needed = ("torch", "transformers", "peft")
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        raise FlywheelError(f"this needs {', '.join(missing)}; install the train extra: pip install '.[train]'")


def gpu_bytes() -> int:
    """Of the first. Torch is slow to import, so it is not asked on a machine with no driver."""
    if not shutil.which("nvidia-smi") or importlib.util.find_spec("torch") is None:
        return 0
    import torch

    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0


def configured_model(settings: Settings) -> str:
    named = "name" in settings.model.model_fields_set
    return settings.model.name if named or gpu_bytes() < _GPU_MODEL_BYTES else GPU_MODEL


def uses_vllm(settings: Settings) -> bool:
    options = settings.sampler
    if options.backend != "auto":
        return options.backend == "vllm"
    return bool(options.url or options.python or (gpu_bytes() and this_machine().capability >= VLLM_CAPABILITY))


def backend_of(settings: Settings) -> Backend:
    return "transformers" if not uses_vllm(settings) else "url" if settings.sampler.url else "vllm"


def open_sampler(model: str, home: Home | None = None) -> Sampler:
    settings = home.settings if home else Settings()
    if is_endpoint(model):
        return EndpointSampler(model, settings.endpoint)
    require_support(settings, backend_of(settings))
    served = home if home and uses_vllm(settings) else None
    key = repr((model, settings.serving, served and (served.path, settings.sampler, settings.model.longest_context)))
    if key not in _open:
        while _open:
            _open.popitem()[1].close()
        _open[key] = _load(model, served, home)
    return _open[key]


def _load(model: str, served: Home | None, home: Home | None) -> Sampler:
    require_training_packages()
    os.environ.update(NO_TELEMETRY)
    # Threads that spin while they wait halve the speed once anything else wants a core. The job inherits this.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    say(f"Loading {model}")
    from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
    from swe_flywheel.trainer.sampling.vllm.sampler import VllmSampler

    try:
        if served or not home:
            return VllmSampler(model, served) if served else TransformersSampler(model)
        serving = home.settings.serving
        return TransformersSampler(model, serving, home.folder("converted") if serving.precision else None)
    except (OSError, ValueError) as error:
        cause = one_line(str(error), 200)
        if getattr(error, "errno", None) or "connect" in cause.lower():
            raise FlywheelError(
                f"cannot fetch the model {model!r} ({cause}); check the network and the disk"
            ) from error
        raise InputError(
            f"cannot load the model {model!r} ({cause}); give a checkpoint id, a folder, a hub name or a URL"
        ) from error
