"""The lines of `flywheel doctor` that say whether the model's training and sampling fit this machine."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from swe_flywheel.infra.doctor import Check, free_disk_bytes
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.text import one_line
from swe_flywheel.trainer.memory import ModelShape, TrainingPlan, job_file_bytes, resting_bytes, training_bytes
from swe_flywheel.trainer.sampling import gpu_layout
from swe_flywheel.trainer.sampling.capabilities import SamplerBackend
from swe_flywheel.trainer.sampling.factory import choose_sampler_backend, configured_model, is_endpoint
from swe_flywheel.trainer.sampling.hardware import gpu_bytes, gpu_count

_PROCESS_BYTES = 2e9
"""An allowance for what a process holds on a GPU beside its weights, activations and cache."""
_WEIGHT_BYTES = {None: 2, "fp8": 1, "nvfp4": 9 / 16}


class Resources(NamedTuple):
    """What a machine has. Its GPUs are taken to be alike."""

    gpus: int
    gpu_bytes: int
    free_disk_bytes: int


def check_capacity(home: Home) -> list[Check]:
    """Check the configured model against this machine. Without a GPU there is nothing to say."""
    settings = home.settings
    name = configured_model(settings)
    if not gpu_bytes() or is_endpoint(name):
        return []
    try:
        from swe_flywheel.trainer.modeling.shape import read_shape

        model = read_shape(name)
    except (ImportError, OSError, ValueError) as error:
        problem = f"cannot read the shape of {name}: {one_line(str(error), 200)}"
        return [Check("model", False, problem, "check model.name, the network and the train extra")]
    resources = Resources(gpu_count(), gpu_bytes(), free_disk_bytes(home))
    return list(capacity_checks(settings, choose_sampler_backend(settings), model, resources))


def capacity_checks(
    settings: Settings, backend: SamplerBackend, model: ModelShape, resources: Resources
) -> Iterator[Check]:
    """Yield the checks of what runs on this machine: the job, the vLLM servers, and the job's files."""
    job = gpu_layout.job_gpus(settings)
    servers = gpu_layout.server_gpus(settings) if backend == "vllm" else set()
    if (highest := max(job | servers, default=0)) >= resources.gpus:
        detail = f"the settings need GPU {highest}, and the last one here is {resources.gpus - 1}"
        yield Check("GPUs", False, detail, "change sampler.gpus, launcher.gpus or launcher.processes")
    plan = _training_plan(settings)
    if job:
        taken = 0.0
        if job & servers:
            taken = gpu_layout.memory_share(settings) * gpu_layout.servers_per_gpu(settings) * resources.gpu_bytes
        elif backend == "transformers" and 0 in job:
            taken = _PROCESS_BYTES + 2 * (model.parameters + model.cached * settings.model.longest_context)
        if job & servers and gpu_layout.takes_turns(settings):
            yield _check_job(model, plan, resources.gpu_bytes - _PROCESS_BYTES)
            yield _check_job(model, plan, resources.gpu_bytes - taken, "memory between steps", resting_bytes)
        else:
            yield _check_job(model, plan, resources.gpu_bytes - taken)
    if servers:
        yield _check_cache(settings, model, resources.gpu_bytes)
    needed = job_file_bytes(model, plan, settings.training.max_staleness)
    detail = f"about {needed / 1e9:.1f} GB, of {resources.free_disk_bytes / 1e9:.0f} GB free"
    fits = needed <= resources.free_disk_bytes
    yield Check("a job's files", fits, detail, "" if fits else "free some space, or choose another --home")


def _training_plan(settings: Settings) -> TrainingPlan:
    options = settings.training
    return TrainingPlan(
        lora_rank=options.lora_rank if options.weights == "lora" else None,
        tokens=max(settings.model.longest_context, options.pack_tokens or 0),
        ranks=settings.launcher.ranks * settings.launcher.nodes,
        checkpointing=options.gradient_checkpointing is not False,
    )


def _check_job(
    model: ModelShape,
    plan: TrainingPlan,
    available: float,
    name: str = "training memory",
    estimate: Callable[[ModelShape, TrainingPlan], int] = training_bytes,
) -> Check:
    """Check one rank's memory. If it is short, name each single change that would be enough."""

    def needed(plan: TrainingPlan) -> float:
        return estimate(model, plan) + _PROCESS_BYTES

    detail = f"about {needed(plan) / 1e9:.0f} GB on each of its GPUs, which leave it {max(0, available) / 1e9:.0f} GB"
    if needed(plan) <= available:
        return Check(name, True, detail)
    changes = {
        "set training.gradient_checkpointing = true": [plan._replace(checkpointing=True)],
        'set training.weights = "lora"': [plan._replace(lora_rank=plan.lora_rank or 16)],
        "lower model.context_tokens and any training.pack_tokens to {0.tokens}": [
            plan._replace(tokens=plan.tokens // divisor) for divisor in (2, 4, 8)
        ],
        "give launcher.gpus {0.ranks} GPUs": [plan._replace(ranks=ranks) for ranks in range(plan.ranks + 1, 9)],
    }
    enough = [
        advice.format(fitting[0])
        for advice, plans in changes.items()
        if (fitting := [changed for changed in plans if needed(changed) <= available])
    ]
    otherwise = "choose a smaller model.name, or give the job and the sampler GPUs of their own"
    return Check(name, False, detail, ", or ".join(enough) or otherwise)


def _check_cache(settings: Settings, model: ModelShape, gpu_bytes: int) -> Check:
    """Check that a server has room for one whole context, without which vLLM does not start."""
    serving = settings.serving
    context = settings.model.longest_context
    room = gpu_layout.gpus_per_server(settings) * (gpu_layout.memory_share(settings) * gpu_bytes - _PROCESS_BYTES)
    room -= model.parameters * _WEIGHT_BYTES[serving.precision]
    tokens = max(0, int(room / (model.cached * (1 if serving.kv_cache else 2))))
    detail = f"about {tokens:,} tokens in each server, or {tokens / context:.1f} whole contexts"
    advice = "raise sampler.memory_share, name more sampler.gpus, or lower model.context_tokens"
    return Check("KV cache", tokens >= context, detail, "" if tokens >= context else advice)
