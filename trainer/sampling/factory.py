"""Choosing a model's sampler and opening it. Only one is open at a time, since each holds a whole model in memory."""

import importlib.util
import os

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.text import one_line
from swe_flywheel.trainer.sampling.capabilities import VLLM_CAPABILITY, SamplerBackend, require_support
from swe_flywheel.trainer.sampling.gpu_layout import takes_turns
from swe_flywheel.trainer.sampling.hardware import gpu_bytes, this_machine
from swe_flywheel.trainer.sampling.openai_endpoint import EndpointSampler
from swe_flywheel.trainer.sampling.protocol import Sampler, SleepingSampler

_GPU_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
_GPU_MODEL_BYTES = 38 << 30
"""On a GPU with this much memory, `_GPU_MODEL` is the default."""
_open_samplers: dict[str, Sampler] = {}


def is_endpoint(model: str) -> bool:
    """Return whether a model's name is the URL of an endpoint."""
    return "://" in model


def require_training_packages() -> None:
    """Raise unless the packages of the `train` extra are installed."""
    needed = ("torch", "transformers", "peft")
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        raise FlywheelError(f"this needs {', '.join(missing)}; install the train extra: pip install '.[train]'")


def configured_model(settings: Settings) -> str:
    """Return the model that the settings name, or else the default, which is larger on a large GPU."""
    is_named = "name" in settings.model.model_fields_set
    return settings.model.name if is_named or gpu_bytes() < _GPU_MODEL_BYTES else _GPU_MODEL


def choose_sampler_backend(settings: Settings) -> SamplerBackend:
    """Return the sampler that the settings choose. `auto` takes vLLM if they point to one, or if a GPU can run it."""
    options = settings.sampler
    if options.backend == "auto":
        uses_vllm = bool(options.url or options.python or _gpu_can_run_vllm())
    else:
        uses_vllm = options.backend == "vllm"
    if not uses_vllm:
        return "transformers"
    return "url" if options.url else "vllm"


def _gpu_can_run_vllm() -> bool:
    return gpu_bytes() > 0 and this_machine().capability >= VLLM_CAPABILITY


def open_sampler(model: str, home: Home | None = None) -> Sampler:
    """Return a sampler for a model, reusing the open one if it matches and otherwise closing that first.

    With no home, the model runs in this process with the default settings.
    """
    settings = home.settings if home else Settings()
    if is_endpoint(model):
        return EndpointSampler(model, settings.endpoint)
    backend = choose_sampler_backend(settings)
    require_support(settings, backend)
    server_settings = None
    if home and backend != "transformers":
        server_settings = home.path, settings.sampler, settings.model.longest_context, takes_turns(settings)
    key = repr((model, settings.serving, settings.model.template_arguments, server_settings))
    if key not in _open_samplers:
        while _open_samplers:
            _open_samplers.popitem()[1].close()
        _open_samplers[key] = _load_sampler(model, backend, home)
    return _open_samplers[key]


def rest_open_sampler() -> None:
    """Let the open sampler leave its GPU to a job, until it is next asked to sample."""
    for sampler in _open_samplers.values():
        if isinstance(sampler, SleepingSampler):
            sampler.sleep()


def _load_sampler(model: str, backend: SamplerBackend, home: Home | None) -> Sampler:
    require_training_packages()
    os.environ.update(NO_TELEMETRY)
    # Threads that spin while they wait halve the speed once anything else wants a core. The job inherits this.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    say(f"Loading {model}")
    from swe_flywheel.trainer.modeling.internals.torchao_internals import silence_import_warnings

    silence_import_warnings()
    from swe_flywheel.trainer.sampling.local.sampler import Speculation, TransformersSampler
    from swe_flywheel.trainer.sampling.vllm.sampler import VllmSampler

    try:
        if not home:
            return TransformersSampler(model)
        if backend != "transformers":
            return VllmSampler(model, home)
        serving = home.settings.serving
        scratch = home.folder("converted") if serving.precision else None
        arguments = home.settings.model.template_arguments
        return TransformersSampler(model, Speculation.asked_by(serving), serving.precision, scratch, arguments)
    except (OSError, ValueError) as error:
        raise _loading_error(model, error) from error


def _loading_error(model: str, error: Exception) -> FlywheelError:
    """Tell a failure of the network or the disk from a wrong name. transformers raises `OSError` for both."""
    cause = one_line(str(error), 200)
    if getattr(error, "errno", None) or "connect" in cause.lower():
        return FlywheelError(f"cannot fetch the model {model!r} ({cause}); check the network and the disk")
    return InputError(f"cannot load the model {model!r} ({cause}); give a checkpoint id, a folder, a hub name or a URL")
