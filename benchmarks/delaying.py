"""The prefill delayer under rollout traffic: in a real vLLM server, and in a simulation of a GPU's."""

import heapq
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from swe_flywheel.infra.clients.http import ModelServerClient
from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits, SchedulerState, should_delay_prefill

CLIENTS, STEP_TOKENS = 32, 8192
STEP, PER_PREFILLED, PER_DECODED = 5753e-6, 17.25e-6, 6.0e-6
"""Seconds, for Llama-3.1-8B on one H100 with vLLM 0.8.4: `coefficients.yaml` of inference-sim/inference-sim."""
Policy = Callable[[SchedulerState, int], bool]
"""From the queue and the step's number, to whether the step only decodes."""


class Served(NamedTuple):
    tokens_per_minute: float
    tokens_per_second_per_request: float
    seconds_to_first_token: float


def measure(url: str, model: str, prompts: Sequence[list[int]], budget: int) -> tuple[Served, list[list[int]]]:
    """Each client sends its next prompt when its last is answered. The output is greedy."""
    client, salt = ModelServerClient(url, "", "sampler"), uuid.uuid4().hex

    def ask(prompt: list[int]) -> Any:
        body = {"model": model, "prompt": prompt, "max_tokens": budget, "temperature": 0, "cache_salt": salt}
        return client.request("v1/completions", body | {"return_token_ids": True})

    began = time.monotonic()
    with ThreadPoolExecutor(CLIENTS // 2) as pool:
        answers = list(pool.map(ask, prompts))
    minutes, outputs = (time.monotonic() - began) / 60, [one.document["choices"][0]["token_ids"] for one in answers]
    decoding = [(one.document["metrics"]["generation_time_ms"] or 0) / 1000 for one in answers]
    speeds = [(len(tokens) - 1) / seconds for tokens, seconds in zip(outputs, decoding, strict=True) if seconds]
    waits = [one.seconds - seconds for one, seconds in zip(answers, decoding, strict=True)]
    return Served(sum(map(len, outputs)) / minutes, median(speeds), median(waits)), outputs


def policies(limits: DelayLimits, interval: int) -> dict[str, Policy]:
    return {
        "off": lambda queue, step: False,
        f"every {interval} steps": lambda queue, step: bool(queue.decoding and step % interval),
        "delayer": lambda queue, step: should_delay_prefill(queue, limits),
    }


@dataclass
class _Request:
    arrived: float
    prompt: int
    reply: int
    first_token: float = 0


def simulate(traffic: Sequence[tuple[int, int]], policy: Policy, surcharge: float = 0) -> Served:
    """`traffic` has lengths of prompts and replies. A step that reads any prompt costs `surcharge` seconds more."""
    waiting, later = [_Request(0, *one) for one in traffic[:CLIENTS]], list(traffic[CLIENTS:])
    running, now, step, speeds, waits = list[tuple[int, int, _Request]](), 0.0, 0, [], []
    while waiting or running:
        longest = now - waiting[0].arrived if waiting else 0
        queue, admitted = (
            SchedulerState(len(running), 0, len(waiting), sum(one.prompt for one in waiting), longest, STEP_TOKENS),
            [],
        )
        while waiting and not policy(queue, step) and sum(one.prompt for one in admitted) < STEP_TOKENS:
            admitted.append(waiting.pop(0))
        now += STEP + PER_PREFILLED * sum(one.prompt for one in admitted) + PER_DECODED * len(running)
        now, step = now + surcharge * bool(admitted), step + 1
        for one in admitted:
            one.first_token = now
            waits.append(now - one.arrived)
            heapq.heappush(running, (step + one.reply - 1, len(waits), one))
        while running and running[0][0] <= step:
            done = heapq.heappop(running)[2]
            speeds += [(done.reply - 1) / (now - done.first_token)] if done.reply > 1 else []
            waiting += [_Request(now, *later.pop())] if later else []
    return Served(60 * sum(reply for _, reply in traffic) / now, median(speeds), median(waits))
