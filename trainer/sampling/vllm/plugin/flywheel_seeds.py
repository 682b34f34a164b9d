"""Loaded by vLLM's workers, through `--worker-extension-cls`, so that seeded requests cannot crash its CPU build.

After reading part of a prompt, vLLM rewinds the request's generator, which a CPU's does not allow. We restore
its state in place of that, so a seed's draws do not depend on what else shared the step.
"""

from collections.abc import Callable
from typing import Any

from vllm.platforms import current_platform


class Extension:
    """vLLM asks for a class. Importing it does the work."""


def _rewinding(sample: Callable[..., Any]) -> Callable[..., Any]:
    def rewound(runner: Any, *given: Any, **named: Any) -> Any:
        discarded = runner.discard_request_mask.np
        states = [(one, one.get_state()) for row, one in runner.input_batch.generators.items() if discarded[row]]
        sampled = sample(runner, *given, **named)
        for generator, state in states:
            generator.set_state(state)
        return sampled

    return rewound


def _without_generators(keep_books: Callable[..., Any]) -> Callable[..., Any]:
    def hidden(runner: Any, *given: Any, **named: Any) -> Any:
        batch = runner.input_batch
        generators, batch.generators = batch.generators, {}
        try:
            return keep_books(runner, *given, **named)
        finally:
            batch.generators = generators

    return hidden


if current_platform.is_cpu():
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    if hasattr(CPUModelRunner, "_sample") and hasattr(CPUModelRunner, "_bookkeeping_sync"):
        CPUModelRunner._sample = _rewinding(CPUModelRunner._sample)
        CPUModelRunner._bookkeeping_sync = _without_generators(CPUModelRunner._bookkeeping_sync)
