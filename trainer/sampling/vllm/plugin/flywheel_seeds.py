"""A patch that stops seeded requests from crashing vLLM's CPU build. Workers load it as `--worker-extension-cls`.

After reading part of a prompt, vLLM samples a token, discards it and rewinds the request's random generator. A CPU
generator cannot be rewound. We restore its saved state instead, so a seed's draws do not depend on what else shared
the step.
"""

from collections.abc import Callable
from typing import Any

from vllm.platforms import current_platform


class Extension:
    """Does nothing. vLLM requires a class to load, and importing this module applies the patch."""


def _restoring_generators(sample: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the runner's sampling, so that it leaves unchanged the generators of requests whose token is discarded."""

    def wrapper(runner: Any, *arguments: Any, **options: Any) -> Any:
        is_discarded = runner.discard_request_mask.np
        generators = runner.input_batch.generators
        states = [(generator, generator.get_state()) for row, generator in generators.items() if is_discarded[row]]
        sampled = sample(runner, *arguments, **options)
        for generator, state in states:
            generator.set_state(state)
        return sampled

    return wrapper


def _hiding_generators(bookkeeping: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the runner's bookkeeping, so that it finds no generators to rewind."""

    def wrapper(runner: Any, *arguments: Any, **options: Any) -> Any:
        batch = runner.input_batch
        generators, batch.generators = batch.generators, {}
        try:
            return bookkeeping(runner, *arguments, **options)
        finally:
            batch.generators = generators

    return wrapper


if current_platform.is_cpu():
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    if hasattr(CPUModelRunner, "_sample") and hasattr(CPUModelRunner, "_bookkeeping_sync"):
        CPUModelRunner._sample = _restoring_generators(CPUModelRunner._sample)
        CPUModelRunner._bookkeeping_sync = _hiding_generators(CPUModelRunner._bookkeeping_sync)
