"""Measuring the prefill delayer under rollout traffic, in a real vLLM server."""

import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

from swe_flywheel.infra.clients.http import HttpResponse, ModelServerClient

REAL_CLIENTS = 16


class ServerSpeed(NamedTuple):
    """A server's throughput, and the medians of what one request sees."""

    tokens_per_minute: float
    tokens_per_second_per_request: float
    seconds_to_first_token: float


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
