"""Sampling token ids through vLLM servers, which take new weights without a restart."""

import atexit
import math
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
import transformers

from swe_flywheel.infra.clients.http import ModelRequestFailed
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.modeling.internals.peft_internals import write_nested_adapter
from swe_flywheel.trainer.modeling.quantized_export import QuantizedCopies
from swe_flywheel.trainer.sampling.chat_template import ChatTemplate
from swe_flywheel.trainer.sampling.gpu_layout import takes_turns
from swe_flywheel.trainer.sampling.hardware import this_machine
from swe_flywheel.trainer.sampling.metrics import ThroughputMeter
from swe_flywheel.trainer.sampling.protocol import Completion, Request
from swe_flywheel.trainer.sampling.request_pool import RequestPool
from swe_flywheel.trainer.sampling.vllm.client import Replica
from swe_flywheel.trainer.sampling.vllm.router import Router
from swe_flywheel.trainer.sampling.vllm.server import VllmServer, WeightSupport

_METRICS_INTERVAL_SECONDS = 0.5


class VllmSampler(ChatTemplate):
    """A `Sampler` that uses the servers at `sampler.url`, or else starts its own when it first samples."""

    def __init__(self, name: str, home: Home) -> None:
        settings = home.settings
        super().__init__(name, settings.model.template_arguments)
        self._home = home
        self._options = settings.sampler
        self.concurrency = self._options.concurrency
        self.context_tokens = min(self.context_tokens, settings.model.longest_context)
        with torch.device("meta"):  # Counts them without allocating them.
            self.parameters: int = transformers.AutoModelForCausalLM.from_config(self._config).num_parameters()
        self.meter = ThroughputMeter()

        precision = settings.serving.precision
        self._quantized = QuantizedCopies(name, precision, home.folder("converted") if precision else None)
        self._is_multimodal = type(transformers.AutoConfig.from_pretrained(name)) is not type(self._config)
        self._adapter_copy: tempfile.TemporaryDirectory[str] | None = None
        self._weights: Path | None = None
        # The draft that the servers started with, followed by each that has been offered since.
        self._drafts: list[Path | None] = [None]
        trains_all = settings.training.weights == "full"
        self._support = WeightSupport(0 if trains_all else max(16, settings.training.lora_rank), trains_all)
        self._require_reloadable(self._support)

        self._lock = threading.RLock()
        self._pool = RequestPool(self.concurrency)
        self._servers: list[VllmServer] = []
        self._replicas: list[Replica] = []
        self._is_asleep = False
        self._closed = threading.Event()
        if self._options.url:
            self._connect()
        atexit.register(self.close)

    @property
    def urls(self) -> list[str]:
        """The addresses of the configured servers, or of those of our own that are running."""
        if self._options.url:
            return [self._options.url, *self._options.more_urls]
        return [server.url for server in self._servers]

    def load(self, adapter: Path | None) -> None:
        """Choose the weights for the next sample. Our servers are restarted if they could not take them."""
        support = self._support.widened_for(adapter)
        self._require_reloadable(support)
        self._weights = adapter
        self._support = support
        if any(server.support != support for server in self._servers):
            self.close()

    def use_draft(self, draft: Path | None) -> None:
        """Offer a new draft. vLLM takes one only when it starts, so it is restarted every `draft_restart_steps`."""
        if draft and draft != self._drafts[-1]:
            self._drafts.append(draft)
            if not self._drafts[0] or len(self._drafts) > self._home.settings.serving.draft_restart_steps:
                self.close()

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        """Yield each request's completions in order, first starting the servers and sending them weights if needed."""
        if not requests:
            return
        try:
            with self._lock:
                replicas = self._replicas or self._connect()
                for replica in replicas:
                    if self._is_asleep:
                        replica.wake()
                    replica.switch_weights(self._weights, self._served_path)
                self._is_asleep = False
            yield from self._pool.sample(requests, partial(self._complete, replicas, self._router, temperature))
        except ModelRequestFailed:
            for server in self._servers:  # If one has died, its log explains more than the failed request does.
                server.require_alive()
            raise

    def sleep(self) -> None:
        """Leave a shared GPU to the job until the next sample, if the settings have the two take turns."""
        with self._lock:
            if self._servers and takes_turns(self._home.settings) and not self._is_asleep:
                for replica in self._replicas:
                    replica.sleep()
                self._is_asleep = True

    def close(self) -> None:
        """Stop our own servers, or put someone else's back on their base model."""
        with self._lock:
            self._closed.set()
            for server in self._servers:
                server.stop()
            if self._options.url:
                for replica in self._replicas:
                    with suppress(ModelRequestFailed):
                        replica.switch_weights(None)
            self._servers = []
            self._replicas = []
            self._is_asleep = False

    def _served_path(self, weights: Path) -> str:
        """Return the folder that vLLM is to load for these weights, writing a copy in its form if it needs one."""
        if not is_adapter(weights):
            return self._quantized.path_of(str(weights))
        if not self._is_multimodal:
            return str(weights)
        self._adapter_copy = self._adapter_copy or tempfile.TemporaryDirectory(dir=self._home.folder("converted"))
        write_nested_adapter(weights, Path(self._adapter_copy.name))
        return self._adapter_copy.name

    def _require_reloadable(self, support: WeightSupport) -> None:
        """Refuse full weights for a model with a tied head on a CPU, where vLLM would silently keep the old head."""
        on_cpu = not (self._options.url or this_machine().capability)
        if support.full_weights and on_cpu and getattr(self._config, "tie_word_embeddings", False):
            raise InputError(
                f"vLLM on a CPU cannot take full weights for {self._name}, whose head is tied to its embeddings;"
                ' train it with LoRA, or set sampler.backend = "transformers"'
            )

    def _connect(self) -> list[Replica]:
        """Connect to every server, starting ours if none is configured, and begin to poll their metrics."""
        if not self._options.url:
            self._start_servers()
        replicas = [Replica(url, self._options.key_variable) for url in self.urls]
        for replica in replicas:
            if self._options.url:
                self._require_same_model(replica)
            self.context_tokens = min(self.context_tokens, replica.context_tokens)
        self._router = Router([self._kv_budget(replica) for replica in replicas])
        self._closed = threading.Event()
        threading.Thread(target=self._poll_metrics, args=[replicas, self._closed], daemon=True).start()
        self._replicas = replicas
        return replicas

    def _require_same_model(self, replica: Replica) -> None:
        if Path(self._name).name not in (Path(replica.base_name).name, Path(replica.base_path).name):
            raise InputError(f"the server at sampler.url serves {replica.base_name}, not {self._name}; see --model")

    def _start_servers(self) -> None:
        """Start a server for each replica, with the newest draft."""
        self.close()
        model = self._quantized.path_of(self._name)
        draft = self._drafts[-1]
        self._drafts = [draft]
        for index in range(self._options.replicas):
            log = self._home.folder() / (f"vllm-{index + 1}.log" if index else "vllm.log")
            server = VllmServer(model, self._home.settings, self.context_tokens, self._support, log, draft, index)
            self._servers.append(server)

    def _kv_budget(self, replica: Replica) -> float:
        """Return how many tokens of a replica's KV cache the router may reserve."""
        share = self._home.settings.serving.kv_budget
        if not share:
            return math.inf
        if not replica.kv_tokens:
            raise InputError("the server's /metrics does not give the size of its KV cache; remove serving.kv_budget")
        return share * replica.kv_tokens

    def _poll_metrics(self, replicas: list[Replica], closed: threading.Event) -> None:
        while not closed.wait(_METRICS_INTERVAL_SECONDS):
            if self.meter.is_busy:
                for replica in replicas:
                    replica.report_metrics(self.meter)

    def _complete(
        self, replicas: list[Replica], router: Router, temperature: float, request: Request, seed: int
    ) -> Completion:
        with self.meter.busy(), router.admitted(request) as index:
            tokens, logprobs, seconds = replicas[index].complete(request, seed, temperature, self._end_tokens)
        self.meter.add(tokens=len(tokens))
        return self.completion(tokens, logprobs, seconds)
