"""One running vLLM server: the weights that it has, its completions and its metrics."""

import re
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from swe_flywheel.infra.clients.http import Client, Refused
from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.sampling.metrics import ThroughputMeter
from swe_flywheel.trainer.sampling.protocol import Request

_WHOLE_DISTRIBUTION = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}
_TIMEOUT_SECONDS = 7200
"""A request may wait long in the server's queue."""
_NEEDS = "the server needs {}, and must see this home's folders at the same paths"
_COUNTERS = {"verifications": "spec_decode_num_drafts_total", "accepted": "spec_decode_num_accepted_tokens_total"}


class Replica:
    def __init__(self, url: str, key_variable: str) -> None:
        address = url.rstrip("/").removesuffix("/v1")
        self._client = Client(address, key_variable, "sampler", timeout=_TIMEOUT_SECONDS)
        self._gauges, self._lock = Client(address, key_variable, "sampler", timeout=5), threading.Lock()
        try:
            bases = [one for one in self._client.request("v1/models").document["data"] if not one.get("parent")]
            self.base, self.root, self.context_tokens = (bases[0][key] for key in ("id", "root", "max_model_len"))
        except (LookupError, TypeError, AttributeError):
            raise self._client.failed("it does not answer as vLLM does") from None
        self._serving, self._salt = self.base, uuid.uuid4().hex
        self._loaded: Path | None = None
        page = self._gauges.text("metrics")
        self.kv_tokens, self._counted = kv_capacity(page), _counts(page)

    def switch(self, wanted: Path | None, converted: Callable[[str], str] = str) -> None:
        if wanted == self._loaded:
            return
        full = wanted if wanted and not is_adapter(wanted) else None
        had_full = self._loaded is not None and self._serving == self.base
        if self._serving != self.base:
            with suppress(Refused):
                self._client.request("v1/unload_lora_adapter", {"lora_name": self._serving})
            self._serving, self._loaded = self.base, None
        # Prefixes that other weights read are never used again.
        self._salt = uuid.uuid4().hex
        if full or had_full:
            body = {"method": "reload_weights", "kwargs": {"weights_path": converted(str(full)) if full else self.root}}
            self._send_weights("collective_rpc", body, "VLLM_SERVER_DEV_MODE=1")
        if wanted and not full:
            adapter = {"lora_name": f"flywheel-{self._salt}", "lora_path": str(wanted)}
            self._send_weights("v1/load_lora_adapter", adapter, "--enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
            self._serving = adapter["lora_name"]
        self._loaded = wanted

    def complete(
        self, request: Request, seed: int, temperature: float, ends: Iterable[int]
    ) -> tuple[list[int], list[float], float]:
        """Tokens, their log-probabilities, and the seconds that they took."""
        body = {"model": self._serving, "prompt": request.prompt, "seed": seed, "max_tokens": request.budget}
        body |= {"temperature": temperature, "logprobs": 0, "return_token_ids": True, "cache_salt": self._salt}
        document, seconds = self._client.request(
            "v1/completions", body | _WHOLE_DISTRIBUTION | {"stop_token_ids": [*ends]}
        )
        with suppress(LookupError, TypeError):
            tokens, logprobs = document["choices"][0]["token_ids"], document["choices"][0]["logprobs"]["token_logprobs"]
            if len(tokens) == len(logprobs):
                return tokens, logprobs, _seconds(document.get("metrics"), seconds)
        raise self._client.failed("its answer lacks token ids or their log-probabilities")

    def measure(self, meter: ThroughputMeter) -> None:
        with self._lock:
            if not (page := self._gauges.text("metrics")):
                return
            share, counted = max(_values(page, "kv_cache_usage_perc"), default=0), _counts(page)
            meter.note_cache_use(round(share * self.kv_tokens) if self.kv_tokens else None, share)
            meter.add(**{name: count - self._counted[name] for name, count in counted.items()})
            self._counted = counted

    def _send_weights(self, path: str, body: dict[str, Any], needs: str) -> None:
        try:
            self._client.request(path, body)
        except Refused as refusal:
            cause = f"it took no new weights; {_NEEDS.format(needs)}: {refusal.text or refusal}"
            raise self._client.failed(cause) from None


def kv_capacity(page: str) -> int | None:
    """In tokens, from a page of Prometheus metrics."""
    found = re.search(r'^vllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"', page, re.M)
    return int(found[1]) if found else None


def _values(page: str, name: str) -> list[float]:
    return [float(one) for one in re.findall(rf"^vllm:{name}(?:\{{.*\}})? (\d[\d.e+-]*)$", page, re.M)]


def _counts(page: str) -> dict[str, int]:
    return {ours: int(sum(_values(page, theirs))) for ours, theirs in _COUNTERS.items()}


def _seconds(metrics: dict[str, float | None] | None, whole: float) -> float:
    """Time in the server's queue is no cost of the rollout's."""
    return max(0.0, whole - ((metrics or {}).get("queue_time_ms") or 0) / 1000)
