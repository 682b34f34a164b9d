"""Measuring the prefill delayer under rollout traffic: in a real vLLM server, and in a simulation of one on a GPU."""

import heapq
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from swe_flywheel.infra.clients.http import HttpResponse, ModelServerClient
from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits, SchedulerState, should_delay_prefill

REAL_CLIENTS = 16
SIMULATED_CLIENTS = 32
TOKENS_PER_STEP = 8192
# For Llama-3.1-8B on one H100 with vLLM 0.8.4, from `coefficients.yaml` of inference-sim/inference-sim.
SECONDS_PER_STEP = 5753e-6
SECONDS_PER_PROMPT_TOKEN = 17.25e-6
SECONDS_PER_DECODED_TOKEN = 6.0e-6

DelayPolicy = Callable[[SchedulerState, int], bool]
"""Says, from the scheduler's state and the step's number, whether the step only decodes."""


class ServerSpeed(NamedTuple):
    """A server's throughput, and the medians of what one request sees."""

    tokens_per_minute: float
    tokens_per_second_per_request: float
    seconds_to_first_token: float


@dataclass
class _SimulatedRequest:
    arrived_at: float
    prompt_tokens: int
    reply_tokens: int
    first_token_at: float = 0


def measure_server(
    url: str, model: str, prompts: Sequence[list[int]], budget: int
) -> tuple[ServerSpeed, list[list[int]]]:
    """Return a vLLM server's speed on the prompts, and its greedy replies.

    Each client sends its next prompt when its last is answered.
    """
    client = ModelServerClient(url, "", "sampler")
    options = {
        "model": model,
        "max_tokens": budget,
        "temperature": 0,
        "cache_salt": uuid.uuid4().hex,
        "return_token_ids": True,
    }

    def complete(prompt: list[int]) -> HttpResponse:
        return client.request("v1/completions", options | {"prompt": prompt})

    began = time.monotonic()
    with ThreadPoolExecutor(REAL_CLIENTS) as pool:
        responses = list(pool.map(complete, prompts))
    minutes = (time.monotonic() - began) / 60

    replies = []
    speeds = []
    waits = []
    for response in responses:
        reply = response.document["choices"][0]["token_ids"]
        decoding_seconds = (response.document["metrics"]["generation_time_ms"] or 0) / 1000
        replies.append(reply)
        waits.append(response.seconds - decoding_seconds)
        if decoding_seconds:
            speeds.append((len(reply) - 1) / decoding_seconds)
    return ServerSpeed(sum(map(len, replies)) / minutes, median(speeds), median(waits)), replies


def delay_policies(limits: DelayLimits, interval: int) -> dict[str, DelayPolicy]:
    """Return the policies to simulate: no delay, prefills only at a fixed interval, and our delayer."""
    return {
        "off": lambda state, step: False,
        f"every {interval} steps": lambda state, step: bool(state.decoding and step % interval),
        "delayer": lambda state, step: should_delay_prefill(state, limits),
    }


def simulate_server(traffic: Sequence[tuple[int, int]], delays: DelayPolicy, prefill_seconds: float = 0) -> ServerSpeed:
    """Simulate a server on `traffic`, which has the lengths of prompts and their replies.

    A step that reads any prompt takes `prefill_seconds` longer.
    """
    waiting = [_SimulatedRequest(0, *lengths) for lengths in traffic[:SIMULATED_CLIENTS]]
    unsent = list(traffic[SIMULATED_CLIENTS:])
    running: list[tuple[int, int, _SimulatedRequest]] = []  # A heap, by last step and then by order of admission.
    now = 0.0
    step = 0
    speeds = []
    waits = []
    while waiting or running:
        state = SchedulerState(
            decoding=len(running),
            prefilling=0,
            prompts=len(waiting),
            tokens=_prompt_tokens(waiting),
            longest_wait=now - waiting[0].arrived_at if waiting else 0,
            room=TOKENS_PER_STEP,
        )
        admitted: list[_SimulatedRequest] = []
        while waiting and not delays(state, step) and _prompt_tokens(admitted) < TOKENS_PER_STEP:
            admitted.append(waiting.pop(0))

        reading_seconds = SECONDS_PER_PROMPT_TOKEN * _prompt_tokens(admitted)
        now += SECONDS_PER_STEP + reading_seconds + SECONDS_PER_DECODED_TOKEN * len(running)
        if admitted:
            now += prefill_seconds
        step += 1

        for request in admitted:
            request.first_token_at = now
            waits.append(now - request.arrived_at)
            heapq.heappush(running, (step + request.reply_tokens - 1, len(waits), request))
        while running and running[0][0] <= step:
            _, _, finished = heapq.heappop(running)
            if finished.reply_tokens > 1:
                speeds.append((finished.reply_tokens - 1) / (now - finished.first_token_at))
            if unsent:
                waiting.append(_SimulatedRequest(now, *unsent.pop()))
    return ServerSpeed(60 * sum(reply_tokens for _, reply_tokens in traffic) / now, median(speeds), median(waits))


def _prompt_tokens(requests: Sequence[_SimulatedRequest]) -> int:
    return sum(request.prompt_tokens for request in requests)
