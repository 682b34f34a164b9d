"""Starting and stopping a vLLM server that lasts no longer than the command that started it.

It listens on a Unix socket in a private folder. vLLM's API key would guard only some of its routes, and not those that
run code.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from swe_flywheel.infra import processes
from swe_flywheel.infra.clients.http import UNIX_SCHEME, ModelRequestFailed, ModelServerClient
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.jobs.process import visible_gpus
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.job.torchrun import LOOPBACK_ONLY
from swe_flywheel.trainer.job_folder import ADAPTER_CONFIG, is_adapter
from swe_flywheel.trainer.sampling.gpu_layout import gpus_per_server, memory_share, takes_turns
from swe_flywheel.trainer.sampling.hardware import this_machine
from swe_flywheel.trainer.sampling.vllm import plugin
from swe_flywheel.trainer.sampling.vllm.installation import vllm_python
from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits

SERVER_MODULE = "vllm.entrypoints.launchers.api_server.entry"
_ALLOWED_LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)
_START_SECONDS = 1800
_USUAL_STEP_TOKENS = 8192
_NGRAM_SPECULATION = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 4}
_FIXED_VARIABLES = LOOPBACK_ONLY | {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
}


class WeightSupport(NamedTuple):
    """Which weights a server can take while it runs. It is fixed when the server starts."""

    lora_rank: int = 16
    """0 takes no adapters, which lets vLLM use faster kernels."""
    full_weights: bool = False
    """These load through a route that lets a client run code in the server. It is on only for them, or to sleep."""

    def widened_for(self, weights: Path | None) -> "WeightSupport":
        """Return the support that covers these weights too."""
        if weights is None:
            return self
        if not is_adapter(weights):
            return self._replace(full_weights=True)
        rank = json.loads((weights / ADAPTER_CONFIG).read_text())["r"]
        return self._replace(lora_rank=max(self.lora_rank, rank))


def server_arguments(
    model: str, settings: Settings, context: int, socket: Path, lora_rank: int, draft: Path | None = None
) -> list[str]:
    """Return the arguments with which vLLM's Python runs a server."""
    options = settings.sampler
    flags = {
        "model": model,
        "uds": socket,
        "max-model-len": context,
        "logprobs-mode": "processed_logprobs",  # After the temperature is applied.
        "generation-config": "vllm",  # A model's own may turn on top-p or top-k.
        "tensor-parallel-size": gpus_per_server(settings),
        "gpu-memory-utilization": memory_share(settings),
        "worker-extension-cls": "flywheel_seeds.Extension",
        **_serving_flags(settings.serving, draft),
    }
    if "speculative-config" in flags:
        # With adapters, vLLM does not start unless a step holds every sequence's guesses. As much again is for prompts.
        flags["max-num-seqs"] = options.concurrency
        guesses = options.concurrency * (settings.serving.draft_tokens + 1)
        flags["max-num-batched-tokens"] = max(_USUAL_STEP_TOKENS, 2 * guesses)
    switches = ["--enable-per-request-metrics", "--language-model-only"]
    if lora_rank:
        switches.append("--enable-lora")
        flags["max-lora-rank"] = next((allowed for allowed in _ALLOWED_LORA_RANKS if allowed >= lora_rank), lora_rank)
    if takes_turns(settings) and this_machine().capability:
        switches.append("--enable-sleep-mode")
    valued = [f"--{name}={value}" for name, value in flags.items()]
    return ["-m", SERVER_MODULE, *valued, *switches, *options.arguments]


def _serving_flags(serving: ServingSettings, draft: Path | None) -> dict[str, str]:
    """Translate the `[serving]` settings into vLLM's flags."""
    flags: dict[str, str] = {}
    if serving.kv_cache:
        flags["kv-cache-dtype"] = serving.kv_cache
    if serving.prefill_delay_ms:
        limits = DelayLimits(serving.prefill_delay_ms / 1000, serving.prefill_batch)
        flags["scheduler-cls"] = "flywheel_delayer.scheduler"
        flags["additional-config"] = json.dumps({"delayer": limits._asdict()})
    length = {"num_speculative_tokens": serving.draft_tokens}
    if serving.speculation == "ngram":
        flags["speculative-config"] = json.dumps({**length, **_NGRAM_SPECULATION})
    elif serving.speculation and draft:
        flags["speculative-config"] = json.dumps({**length, "method": "dspark", "model": str(draft)})
    return flags


def _server_variables(settings: Settings, replica: int, python: str, private_folder: str) -> dict[str, str]:
    """Return a server's environment variables, which give it its own GPUs and put our plugins on its path."""
    options = settings.sampler
    gpus_each = gpus_per_server(settings)
    gpus = visible_gpus(options.gpus[replica * gpus_each : (replica + 1) * gpus_each])
    # The engine's own sockets, and its ranks' store, go in the private folder too.
    private_files = {"VLLM_RPC_BASE_PATH": private_folder, "TMPDIR": private_folder}
    variables = os.environ | NO_TELEMETRY | _FIXED_VARIABLES | private_files | gpus | options.variables
    programs = Path(shutil.which(python) or python).absolute().parent  # It compiles kernels with its own `ninja`.
    variables["PATH"] = os.pathsep.join([str(programs), variables.get("PATH", os.defpath)])
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), *plugin.__path__]))
    return variables


class VllmServer:
    """A vLLM process. Making one starts it, and waits until it answers."""

    def __init__(
        self,
        model: str,
        settings: Settings,
        context: int,
        support: WeightSupport,
        log: Path,
        draft: Path | None = None,
        replica: int = 0,
    ) -> None:
        python = vllm_python(settings)
        say(f"Starting vLLM for {model}; its log is {log}")
        self.support = support
        self._log = log
        # Not under TMPDIR or the home, since a socket's path may have only 107 bytes.
        self._private = tempfile.TemporaryDirectory(prefix="flywheel-vllm-", dir="/tmp", ignore_cleanup_errors=True)
        self.socket = Path(self._private.name, "api")
        self.url = UNIX_SCHEME + quote(str(self.socket), safe="")
        variables = _server_variables(settings, replica, python, self._private.name)
        variables["VLLM_SERVER_DEV_MODE"] = "1" if support.full_weights or takes_turns(settings) else "0"
        arguments = server_arguments(model, settings, context, self.socket, support.lora_rank, draft)
        # The wrapper ends the server when its standard input closes, which happens even if we are killed.
        argv = [sys.executable, "-m", processes.__name__, python, *arguments]
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=output, stderr=output, env=variables, start_new_session=True
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def require_alive(self) -> None:
        """Raise, with the end of the log, if the server has exited."""
        if self._process.poll() is not None:
            raise FlywheelError(f"vLLM ended: {processes.cause_in_log(self._log)}")

    def stop(self) -> None:
        """End the server, wait for it, and delete its private folder."""
        self._process.communicate()
        self._private.cleanup()

    def _wait_until_ready(self) -> None:
        client = ModelServerClient(self.url, "", "sampler", retries=0)
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.require_alive()
            try:
                client.request("health")
                return
            except ModelRequestFailed:
                time.sleep(0.5)
        raise FlywheelError(f"vLLM did not start in {_START_SECONDS} seconds; see {self._log}")
