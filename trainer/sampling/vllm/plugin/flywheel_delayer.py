"""The prefill delayer: a pure policy, and the scheduler that runs it inside vLLM."""

import time
from itertools import islice
from typing import Any, NamedTuple


class DelayLimits(NamedTuple):
    seconds: float
    prompts: int


class Queue(NamedTuple):
    """What the engine holds before a step."""

    decoding: int
    prefilling: int
    """Requests whose prompt has been read in part."""
    prompts: int
    """Different ones that wait. A group's samples share one."""
    tokens: int
    """Of those prompts, less what is cached."""
    longest_wait: float
    room: int
    """The most tokens that a step could take, by its own budget and the free KV cache."""


def holds(queue: Queue, limits: DelayLimits) -> bool:
    """Whether this step should only decode. It never waits for a batch that would not fit."""
    can_grow = 0 < queue.prompts < limits.prompts and queue.tokens < queue.room
    return bool(queue.decoding) and not queue.prefilling and can_grow and queue.longest_wait < limits.seconds


def _unread(engine: Any, request: Any) -> int:
    """Most of a later turn's prompt is in the prefix cache."""
    hit = engine.kv_cache_manager.coordinator.find_longest_cache_hit(request.block_hashes, request.num_tokens - 1)
    return int(request.num_tokens - hit[1])


def _queue_of(engine: Any, limits: DelayLimits) -> Queue:
    prefilling = sum(one.is_prefill_chunk for one in engine.running)
    prompts = {(one.num_tokens, *(one.prompt_token_ids or ())[-32:]): one for one in engine.waiting}
    free = (1 - engine.get_kv_cache_usage()) * engine.kv_cache_config.num_blocks * engine.block_size
    return Queue(
        decoding=len(engine.running) - prefilling,
        prefilling=prefilling,
        prompts=len(prompts),
        tokens=sum(_unread(engine, one) for one in islice(prompts.values(), limits.prompts)),
        longest_wait=time.time() - min((one.arrival_time for one in engine.waiting), default=time.time()),
        room=min(engine.max_num_scheduled_tokens, int(free)),
    )


def scheduler(vllm_config: Any, **parts: Any) -> Any:
    """For `--scheduler-cls`. vLLM can defer prefills, but by itself does so only between data-parallel engines."""
    from vllm.logger import init_logger
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler
    from vllm.v1.core.sched.scheduler import Scheduler

    engine = (AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler)(vllm_config, **parts)
    limits, own, log = (
        DelayLimits(**vllm_config.additional_config["delayer"]),
        engine.schedule,
        init_logger("vllm.delayer"),
    )

    def schedule(throttle_prefills: bool = False) -> Any:
        held = holds(queue := _queue_of(engine, limits), limits)
        step = own(throttle_prefills or held)
        if held and queue.prompts and not step.scheduled_new_reqs:
            log.info_once("The prefill delayer has held a prompt")
        return step

    engine.schedule = schedule
    return engine
