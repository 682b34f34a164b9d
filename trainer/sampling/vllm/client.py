"""The client of one running vLLM server: it switches the server's weights, asks for completions and reads metrics."""

import re
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.infra.clients.http import ModelRequestFailed, ModelServerClient
from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.sampling.metrics import ThroughputMeter
from swe_flywheel.trainer.sampling.protocol import Request

_WHOLE_DISTRIBUTION = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}
_TIMEOUT_SECONDS = 7200
"""A request may wait long in the server's queue."""
_METRICS_TIMEOUT_SECONDS = 5


class ServedTokens(NamedTuple):
    """One completion, as a server returned it."""

    tokens: list[int]
    logprobs: list[float]
    seconds: float
    """Without the time in the server's queue, which is not the rollout's cost."""


class Replica:
    """One vLLM server. It connects at once, and raises if the server does not answer as vLLM does."""

    def __init__(self, url: str, key_variable: str) -> None:
        address = url.rstrip("/").removesuffix("/v1")
        self._client = ModelServerClient(address, key_variable, "sampler", timeout=_TIMEOUT_SECONDS)
        self._metrics_client = ModelServerClient(address, key_variable, "sampler", timeout=_METRICS_TIMEOUT_SECONDS)
        self._metrics_lock = threading.Lock()
        try:
            models = self._client.request("v1/models").document["data"]
            base_models = [model for model in models if not model.get("parent")]
            self.base_name: str = base_models[0]["id"]
            self.base_path: str = base_models[0]["root"]
            self.context_tokens: int = base_models[0]["max_model_len"]
        except (LookupError, TypeError, AttributeError):
            raise self._client.failed("it does not answer as vLLM does") from None
        self._weights: Path | None = None
        self._lora_name: str | None = None
        self._cache_salt = uuid.uuid4().hex
        page = self._metrics_client.text("metrics")
        self.kv_tokens = _kv_capacity(page)
        self._speculation_counts = _speculation_counts(page)

    def switch_weights(self, weights: Path | None, served_path: Callable[[Path], str] = str) -> None:
        """Make the server sample from a LoRA adapter or full weights, or from its base model if None.

        `served_path` gives the folder to send in their place.
        """
        if weights == self._weights:
            return
        had_full_weights = self._weights is not None and self._lora_name is None
        self._unload_adapter()
        self._cache_salt = uuid.uuid4().hex  # Prefixes that were cached under the old weights must not be reused.
        if weights and not is_adapter(weights):
            self._reload_weights(served_path(weights))
        else:
            if had_full_weights:
                self._reload_weights(self.base_path)
            if weights:
                self._load_adapter(served_path(weights))
        self._weights = weights

    def complete(self, request: Request, seed: int, temperature: float, end_tokens: Iterable[int]) -> ServedTokens:
        """Sample one completion of a request's prompt."""
        body = {
            "model": self._lora_name or self.base_name,
            "prompt": request.prompt,
            "seed": seed,
            "max_tokens": request.budget,
            "temperature": temperature,
            "logprobs": 0,
            "return_token_ids": True,
            "cache_salt": self._cache_salt,
            **_WHOLE_DISTRIBUTION,
            "stop_token_ids": list(end_tokens),
        }
        document, seconds = self._client.request("v1/completions", body)
        with suppress(LookupError, TypeError):
            choice = document["choices"][0]
            tokens = choice["token_ids"]
            logprobs = choice["logprobs"]["token_logprobs"]
            if len(tokens) == len(logprobs):
                return ServedTokens(tokens, logprobs, max(0.0, seconds - _queue_seconds(document.get("metrics"))))
        raise self._client.failed("its answer lacks token ids or their log-probabilities")

    def sleep(self) -> None:
        """Move the server's weights off its GPUs, and drop its KV cache."""
        self._client.request("sleep?level=1", {})

    def wake(self) -> None:
        """Bring the weights back."""
        self._client.request("wake_up", {})

    def report_metrics(self, meter: ThroughputMeter) -> None:
        """Give `meter` the server's use of its KV cache, and its speculation since the last call."""
        with self._metrics_lock:
            page = self._metrics_client.text("metrics")
            if not page:
                return
            share = max(_metric_values(page, "kv_cache_usage_perc"), default=0)
            meter.note_cache_use(round(share * self.kv_tokens) if self.kv_tokens else None, share)
            earlier_verifications, earlier_accepted = self._speculation_counts
            verifications, accepted = self._speculation_counts = _speculation_counts(page)
            meter.add(verifications=verifications - earlier_verifications, accepted=accepted - earlier_accepted)

    def _unload_adapter(self) -> None:
        if self._lora_name:
            with suppress(ModelRequestFailed):
                self._client.request("v1/unload_lora_adapter", {"lora_name": self._lora_name})
            self._lora_name = None
            self._weights = None

    def _load_adapter(self, adapter: str) -> None:
        name = f"flywheel-{self._cache_salt}"
        body = {"lora_name": name, "lora_path": adapter}
        self._send_weights("v1/load_lora_adapter", body, "--enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
        self._lora_name = name

    def _reload_weights(self, folder: str) -> None:
        body = {"method": "reload_weights", "kwargs": {"weights_path": folder}}
        self._send_weights("collective_rpc", body, "VLLM_SERVER_DEV_MODE=1")

    def _send_weights(self, path: str, body: dict[str, Any], requirement: str) -> None:
        """Send a request that loads weights. If it is refused, name the server option that it requires."""
        try:
            self._client.request(path, body)
        except ModelRequestFailed as refusal:
            advice = f"the server needs {requirement}, and must see this home's folders at the same paths"
            raise self._client.failed(f"it took no new weights; {advice}: {refusal.text or refusal}") from None


def _kv_capacity(page: str) -> int | None:
    """Read the size of the KV cache, in tokens, from a page of Prometheus metrics."""
    match = re.search(r'^vllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"', page, re.M)
    return int(match[1]) if match else None


def _metric_values(page: str, name: str) -> list[float]:
    """Read a metric's value for each set of labels from a page of Prometheus metrics."""
    return [float(value) for value in re.findall(rf"^vllm:{name}(?:\{{.*\}})? (\d[\d.e+-]*)$", page, re.M)]


def _speculation_counts(page: str) -> tuple[int, int]:
    """Read how many speculative steps the server has taken, and how many guessed tokens it has accepted."""
    verifications = sum(_metric_values(page, "spec_decode_num_drafts_total"))
    accepted = sum(_metric_values(page, "spec_decode_num_accepted_tokens_total"))
    return int(verifications), int(accepted)


def _queue_seconds(request_metrics: Mapping[str, float | None] | None) -> float:
    return ((request_metrics or {}).get("queue_time_ms") or 0) / 1000
