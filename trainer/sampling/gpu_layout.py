"""Which of this machine's GPUs the sampler and the training job use, and how they divide one that they share."""

from swe_flywheel.infra.settings.sections import Settings

_SHARED_GPU_MEMORY = 0.4
_DEDICATED_GPU_MEMORY = 0.9


def job_gpus(settings: Settings) -> set[int]:
    """Return the job's GPUs. A command, a work pool or a container has none of ours unless the settings name some."""
    launcher = settings.launcher
    is_elsewhere = launcher.command or launcher.work_pool or launcher.image
    return set(launcher.gpus or range(0 if is_elsewhere else launcher.ranks))


def server_gpus(settings: Settings) -> set[int]:
    """Return the GPUs of the vLLM servers that we start."""
    return set(settings.sampler.gpus or [0])


def servers_per_gpu(settings: Settings) -> int:
    """Return how many of those servers run on one GPU."""
    return 1 if settings.sampler.gpus else settings.sampler.replicas


def gpus_per_server(settings: Settings) -> int:
    """Return over how many GPUs one server spreads the model."""
    return len(settings.sampler.gpus) // settings.sampler.replicas or 1


def memory_share(settings: Settings) -> float:
    """Return the share of a GPU's memory that one server takes."""
    is_shared = server_gpus(settings) & job_gpus(settings)
    together = _SHARED_GPU_MEMORY if is_shared else _DEDICATED_GPU_MEMORY
    return settings.sampler.memory_share or together / servers_per_gpu(settings)


def takes_turns(settings: Settings) -> bool:
    """Say whether the servers sleep while the job trains. They do if they share a GPU and never run at once."""
    is_shared = bool(server_gpus(settings) & job_gpus(settings))
    return is_shared and settings.sampler.sleep and not settings.training.max_staleness
