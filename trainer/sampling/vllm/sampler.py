"""Sampling token ids through vLLM servers, which take new weights without a restart."""

import atexit
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
import transformers

from swe_flywheel.infra.clients.http import Refused
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.modeling.quantized_export import Converted
from swe_flywheel.trainer.sampling.capabilities import this_machine
from swe_flywheel.trainer.sampling.chat_template import Template
from swe_flywheel.trainer.sampling.metrics import ThroughputMeter
from swe_flywheel.trainer.sampling.protocol import Completion, Request
from swe_flywheel.trainer.sampling.request_pool import RequestPool
from swe_flywheel.trainer.sampling.vllm.client import Replica
from swe_flywheel.trainer.sampling.vllm.router import Router
from swe_flywheel.trainer.sampling.vllm.server import Capacity, VllmServer

_MEASURED_EVERY_SECONDS = 0.5


class VllmSampler(Template):
    """Servers of our own start at the first sample."""

    def __init__(self, name: str, home: Home) -> None:
        super().__init__(name)
        self._home, self._options, self._lock = home, home.settings.sampler, threading.RLock()
        self.concurrency, self._served = self._options.concurrency, RequestPool(self._options.concurrency)
        with torch.device("meta"):
            self.parameters: int = transformers.AutoModelForCausalLM.from_config(self._config).num_parameters()
        self.context_tokens = min(self.context_tokens, home.settings.model.longest_context)
        precision, training = home.settings.serving.precision, home.settings.training
        self._converted = Converted(name, precision, home.folder("converted") if precision else None)
        self.meter = ThroughputMeter()
        self._servers, self._replicas, self._closed = list[VllmServer](), list[Replica](), threading.Event()
        self._wanted: Path | None = None
        self._drafts: list[Path | None] = [None]
        """The one that the servers started with, and those that they have been offered since."""
        self._capacity = Capacity(max(16, training.lora_rank), training.weights == "full")
        self._require_reloadable(self._capacity)
        if self._options.url:
            self._connect()
        atexit.register(self.close)

    @property
    def urls(self) -> list[str]:
        return (
            [self._options.url, *self._options.more_urls] if self._options.url else [one.url for one in self._servers]
        )

    def load(self, adapter: Path | None) -> None:
        self._require_reloadable(capacity := self._capacity.with_room_for(adapter))
        self._wanted, self._capacity = adapter, capacity
        if any(one.capacity != self._capacity for one in self._servers):
            self.close()

    def use_draft(self, draft: Path | None) -> None:
        """vLLM takes a draft only when it starts, so most that are offered are passed over."""
        if draft and draft != self._drafts[-1]:
            self._drafts.append(draft)
            if not self._drafts[0] or len(self._drafts) > self._home.settings.serving.draft_restart_steps:
                self.close()

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        if not requests:
            return
        try:
            with self._lock:
                replicas = self._replicas or self._connect()
                for replica in replicas:
                    replica.switch(self._wanted, self._converted)
            yield from self._served.sample(requests, partial(self._complete, replicas, self._router, temperature))
        except Refused:
            for server in self._servers:
                server.require_alive()
            raise

    def close(self) -> None:
        """Someone else's server is left with the weights that it had."""
        with self._lock:
            self._closed.set()
            for server in self._servers:
                server.stop()
            for replica in self._replicas if self._options.url else ():
                with suppress(Refused):
                    replica.switch(None)
            self._servers, self._replicas = [], []

    def _require_reloadable(self, capacity: Capacity) -> None:
        """vLLM's CPU build would go on sampling with the old head, and say nothing."""
        on_cpu = not (self._options.url or this_machine().capability)
        if capacity.full and on_cpu and getattr(self._config, "tie_word_embeddings", False):
            raise InputError(
                f"vLLM on a CPU cannot take full weights for {self._name}, whose head is tied to its embeddings;"
                ' train it with LoRA, or set sampler.backend = "transformers"'
            )

    def _connect(self) -> list[Replica]:
        if not self._options.url:
            self._start()
        replicas = [Replica(url, self._options.key_variable) for url in self.urls]
        for one in replicas:
            if self._options.url and Path(self._name).name not in (Path(one.base).name, Path(one.root).name):
                raise InputError(f"the server at sampler.url serves {one.base}, not {self._name}; see --model")
            self.context_tokens = min(self.context_tokens, one.context_tokens)
        self._router, self._closed = Router(list(map(self._kv_budget, replicas))), threading.Event()
        threading.Thread(target=self._watch, args=[replicas, self._closed], daemon=True).start()
        self._replicas = replicas
        return replicas

    def _start(self) -> None:
        self.close()
        model, self._drafts = self._converted(self._name), self._drafts[-1:]
        for at in range(self._options.replicas):
            log = self._home.folder() / f"vllm{f'-{at + 1}' if at else ''}.log"
            settings, draft = self._home.settings, self._drafts[0]
            self._servers.append(VllmServer(model, settings, self.context_tokens, self._capacity, log, draft, at))

    def _kv_budget(self, replica: Replica) -> float:
        if not (share := self._home.settings.serving.kv_budget):
            return math.inf
        if not replica.kv_tokens:
            raise InputError("the server's /metrics does not give the size of its KV cache; remove serving.kv_budget")
        return share * replica.kv_tokens

    def _watch(self, replicas: list[Replica], closed: threading.Event) -> None:
        while not closed.wait(_MEASURED_EVERY_SECONDS):
            for replica in replicas if self.meter.is_busy else ():
                replica.measure(self.meter)

    def _complete(
        self, replicas: list[Replica], router: Router, temperature: float, request: Request, seed: int
    ) -> Completion:
        with self.meter.busy(), router.admitted(request) as number:
            tokens, logprobs, seconds = replicas[number].complete(request, seed, temperature, self._ends)
        self.meter.add(tokens=len(tokens))
        return Completion(tokens, logprobs, self.decode(tokens), seconds)
