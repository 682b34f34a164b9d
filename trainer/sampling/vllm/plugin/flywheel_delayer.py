"""The prefill delayer, which holds new prompts back for a moment so that vLLM reads several in one step.

Reading a prompt (a prefill) slows the step for every request that is decoding, so it is better done less often.
"""

import time
from itertools import islice
from typing import Any, NamedTuple

_PROMPT_TAIL = 32
"""Prompts of equal length that end in this many equal tokens are counted as one."""


class DelayLimits(NamedTuple):
    """The delay ends once a prompt has waited this long, or this many are waiting."""

    seconds: float
    prompts: int


class SchedulerState(NamedTuple):
    """The state of vLLM's scheduler before a step."""

    decoding: int
    """The number of requests that are generating tokens."""
    prefilling: int
    """The number of requests whose prompt has been read in part."""
    prompts: int
    """The number of distinct prompts that wait. A group's samples share one."""
    tokens: int
    """The tokens of those prompts that are not in the prefix cache."""
    longest_wait: float
    room: int
    """The most tokens that a step could read, given its own budget and the free KV cache."""


def should_delay_prefill(queue: SchedulerState, limits: DelayLimits) -> bool:
    """Return whether this step should delay the waiting prompts, and only decode.

    It never waits for more prompts than a step could read.
    """
    is_only_decoding = queue.decoding > 0 and not queue.prefilling
    has_room_for_more = 0 < queue.prompts < limits.prompts and queue.tokens < queue.room
    return is_only_decoding and has_room_for_more and queue.longest_wait < limits.seconds


def scheduler(vllm_config: Any, **arguments: Any) -> Any:
    """Make vLLM's usual scheduler, with the delayer added. vLLM calls this as its `--scheduler-cls`.

    vLLM has a switch to defer prefills, but by itself uses it only between data-parallel engines.
    """
    from vllm.logger import init_logger
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler
    from vllm.v1.core.sched.scheduler import Scheduler

    scheduler_class = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    engine = scheduler_class(vllm_config, **arguments)
    limits = DelayLimits(**vllm_config.additional_config["delayer"])
    original_schedule = engine.schedule
    log = init_logger("vllm.delayer")

    def schedule(throttle_prefills: bool = False) -> Any:
        queue = _read_queue(engine, limits)
        is_delaying = should_delay_prefill(queue, limits)
        step = original_schedule(throttle_prefills or is_delaying)
        if is_delaying and queue.prompts and not step.scheduled_new_reqs:
            log.info_once("The prefill delayer has held a prompt")
        return step

    engine.schedule = schedule
    return engine


def _read_queue(engine: Any, limits: DelayLimits) -> SchedulerState:
    prefilling = sum(request.is_prefill_chunk for request in engine.running)
    by_prompt = {
        (request.num_tokens, *(request.prompt_token_ids or ())[-_PROMPT_TAIL:]): request for request in engine.waiting
    }
    free_tokens = (1 - engine.get_kv_cache_usage()) * engine.kv_cache_config.num_blocks * engine.block_size
    now = time.time()
    return SchedulerState(
        decoding=len(engine.running) - prefilling,
        prefilling=prefilling,
        prompts=len(by_prompt),
        tokens=sum(_uncached_tokens(engine, request) for request in islice(by_prompt.values(), limits.prompts)),
        longest_wait=now - min((request.arrival_time for request in engine.waiting), default=now),
        room=min(engine.max_num_scheduled_tokens, int(free_tokens)),
    )


def _uncached_tokens(engine: Any, request: Any) -> int:
    """Count the tokens of a prompt that must be read. Most of a later turn's prompt is in the prefix cache."""
    hit = engine.kv_cache_manager.coordinator.find_longest_cache_hit(request.block_hashes, request.num_tokens - 1)
    return int(request.num_tokens - hit[1])
