"""Sampling token ids through a vLLM server, which takes new weights without a restart."""

import atexit
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from swe_flywheel.infra.client import Client, Refused
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.served import Served
from swe_flywheel.trainer.templates import Template
from swe_flywheel.trainer.tokens import Completion, Request
from swe_flywheel.trainer.vllm_server import Capacity, VllmServer

_WHOLE_DISTRIBUTION = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}
_TIMEOUT_SECONDS = 7200
"""A request may wait long in the server's queue."""
_NEEDS = "the server needs {}, and must see this home's folders at the same paths"


class VllmSampler(Template):
    """A server of our own starts at the first sample."""

    def __init__(self, name: str, home: Home) -> None:
        super().__init__(name)
        self._home, self._options, self._lock = home, home.settings.sampler, threading.RLock()
        self.concurrency, self._served = self._options.concurrency, Served(self._options.concurrency)
        with torch.device("meta"):
            self.parameters: int = transformers.AutoModelForCausalLM.from_config(self._config).num_parameters()
        self.context_tokens = min(self.context_tokens, home.settings.model.longest_context)
        self._server: VllmServer | None = None
        self._client: Client | None = None
        self._wanted: Path | None = None
        self._loaded: Path | None = None
        self._base = self._serving = name
        self._salt, training = uuid.uuid4().hex, home.settings.training
        self._capacity = Capacity(max(16, training.lora_rank), training.weights == "full")
        if self._options.url:
            self._connect()
        atexit.register(self.close)

    def load(self, adapter: Path | None) -> None:
        self._wanted, self._capacity = adapter, self._capacity.with_room_for(adapter)
        if self._server and self._server.capacity != self._capacity:
            self.close()

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        if not requests:
            return
        try:
            with self._lock:
                client = self._client or self._connect()
                self._switch(client, self._wanted)
            yield from self._served.sample(requests, lambda one, seed: self._complete(client, one, seed, temperature))
        except Refused:
            if self._server:
                self._server.require_alive()
            raise

    def close(self) -> None:
        """Someone else's server is left with the weights that it had."""
        with self._lock:
            if self._server:
                self._server.stop()
            elif self._client:
                with suppress(Refused):
                    self._switch(self._client, None)
            self._server = self._client = self._loaded = None

    def _connect(self) -> Client:
        if not (url := self._options.url):
            log = self._home.folder() / "vllm.log"
            self._server = VllmServer(self._name, self._home.settings, self.context_tokens, self._capacity, log)
            url = self._server.url
        client = Client(
            url.rstrip("/").removesuffix("/v1"), self._options.key_variable, "sampler", timeout=_TIMEOUT_SECONDS
        )
        try:
            bases = [one for one in client.request("v1/models").document["data"] if not one.get("parent")]
            self._base = self._serving = bases[0]["id"]
            self._root = bases[0]["root"]
            self.context_tokens = min(self.context_tokens, bases[0]["max_model_len"])
        except (LookupError, TypeError, AttributeError):
            raise client.failed("it does not answer as vLLM does") from None
        if Path(self._name).name not in (Path(self._base).name, Path(self._root).name):
            raise InputError(f"the server at sampler.url serves {self._base}, not {self._name}; see --model")
        self._client = client
        return client

    def _switch(self, client: Client, wanted: Path | None) -> None:
        if wanted == self._loaded:
            return
        full = wanted if wanted and not is_adapter(wanted) else None
        had_full = self._loaded is not None and self._serving == self._base
        if self._serving != self._base:
            with suppress(Refused):
                client.request("v1/unload_lora_adapter", {"lora_name": self._serving})
            self._serving, self._loaded = self._base, None
        # Prefixes that other weights read are never used again.
        self._salt = uuid.uuid4().hex
        if full or had_full:
            body = {"method": "reload_weights", "kwargs": {"weights_path": str(full or self._root)}}
            _send_weights(client, "collective_rpc", body, "VLLM_SERVER_DEV_MODE=1")
        if wanted and not full:
            adapter = {"lora_name": f"flywheel-{self._salt}", "lora_path": str(wanted)}
            _send_weights(
                client, "v1/load_lora_adapter", adapter, "--enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
            )
            self._serving = adapter["lora_name"]
        self._loaded = wanted

    def _complete(self, client: Client, request: Request, seed: int, temperature: float) -> Completion:
        body = {"model": self._serving, "prompt": request.prompt, "seed": seed, "max_tokens": request.budget}
        body |= {"temperature": temperature, "logprobs": 0, "return_token_ids": True, "cache_salt": self._salt}
        document, seconds = client.request(
            "v1/completions", body | _WHOLE_DISTRIBUTION | {"stop_token_ids": [*self._ends]}
        )
        try:
            tokens, logprobs = document["choices"][0]["token_ids"], document["choices"][0]["logprobs"]["token_logprobs"]
            if len(tokens) == len(logprobs):
                return Completion(tokens, logprobs, self.decode(tokens), _seconds(document.get("metrics"), seconds))
        except (LookupError, TypeError):
            pass
        raise client.failed("its answer lacks token ids or their log-probabilities")


def _send_weights(client: Client, path: str, body: dict[str, Any], needs: str) -> None:
    try:
        client.request(path, body)
    except Refused as refusal:
        raise client.failed(f"it took no new weights; {_NEEDS.format(needs)}: {refusal.text or refusal}") from None


def _seconds(metrics: dict[str, float | None] | None, whole: float) -> float:
    """Time in the server's queue is no cost of the rollout's."""
    return max(0.0, whole - ((metrics or {}).get("queue_time_ms") or 0) / 1000)
