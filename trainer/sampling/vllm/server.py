"""A vLLM server that lasts as long as the command that started it.

It listens on a Unix socket in a private folder. vLLM's own key guards only some routes, and not those that run code.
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
from swe_flywheel.infra.clients.http import UNIX_SCHEME, Client, Refused
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.jobs.process import visible_gpus
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import Settings
from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.job.torchrun import ONE_NODE
from swe_flywheel.trainer.job_folder import ADAPTER_CONFIG, is_adapter
from swe_flywheel.trainer.sampling.vllm import plugin
from swe_flywheel.trainer.sampling.vllm.installation import vllm_python
from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits

_LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)
_SHARED_GPU, _OWN_GPU = 0.4, 0.9
_START_SECONDS = 1800
_NGRAMS = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 4}
_VARIABLES = ONE_NODE | {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
}


class Capacity(NamedTuple):
    """Which weights a server can take."""

    rank: int = 16
    full: bool = False
    """These go through a route that lets any client run code in the server, so it is off unless needed."""

    def with_room_for(self, weights: Path | None) -> "Capacity":
        if weights and is_adapter(weights):
            return self._replace(rank=max(self.rank, json.loads((weights / ADAPTER_CONFIG).read_text())["r"]))
        return self._replace(full=self.full or weights is not None)


def server_arguments(
    model: str, settings: Settings, context: int, socket: Path, rank: int, draft: Path | None = None
) -> list[str]:
    """For vLLM's Python."""
    options = settings.sampler
    apart = options.gpus and settings.launcher.gpus and set(options.gpus).isdisjoint(settings.launcher.gpus)
    flags = {
        "model": model,
        "uds": socket,
        "max-model-len": context,
        "logprobs-mode": "processed_logprobs",  # After the temperature.
        "generation-config": "vllm",  # A model's own may cut off the tail.
        "max-lora-rank": next((one for one in _LORA_RANKS if one >= rank), rank),
        "tensor-parallel-size": len(options.gpus) // options.replicas or 1,
        "gpu-memory-utilization": options.memory_share or (_OWN_GPU if apart else _SHARED_GPU / _sharing(settings)),
        "worker-extension-cls": "flywheel_seeds.Extension",
        **_serving_flags(settings.serving, draft),
    }
    program = ["-m", "vllm.entrypoints.launchers.api_server.entry"]
    switches = ["--enable-lora", "--enable-per-request-metrics"]
    return [*program, *(f"--{name}={value}" for name, value in flags.items()), *switches, *options.arguments]


def _sharing(settings: Settings) -> int:
    return 1 if settings.sampler.gpus else settings.sampler.replicas


def _serving_flags(serving: ServingSettings, draft: Path | None) -> dict[str, str]:
    flags: dict[str, str] = {"kv-cache-dtype": serving.kv_cache} if serving.kv_cache else {}
    if serving.prefill_delay_ms:
        limits = DelayLimits(serving.prefill_delay_ms / 1000, serving.prefill_batch)._asdict()
        flags |= {"scheduler-cls": "flywheel_delayer.scheduler", "additional-config": json.dumps({"delayer": limits})}
    guesses: dict[str, object] = {"num_speculative_tokens": serving.draft_tokens}
    if serving.speculation == "ngram":
        flags["speculative-config"] = json.dumps(guesses | _NGRAMS)
    elif serving.speculation and draft:
        flags["speculative-config"] = json.dumps(guesses | {"method": "dspark", "model": str(draft)})
    return flags


def _variables(settings: Settings, replica: int, python: str, private: str) -> dict[str, str]:
    options = settings.sampler
    each = len(options.gpus) // options.replicas
    own = visible_gpus(options.gpus[replica * each : (replica + 1) * each])
    engine_files = {"VLLM_RPC_BASE_PATH": private, "TMPDIR": private}  # Its sockets, and its ranks' store.
    found = os.environ | NO_TELEMETRY | _VARIABLES | engine_files | own | options.variables
    programs = Path(shutil.which(python) or python).absolute().parent  # It compiles kernels with its own `ninja`.
    found["PATH"] = os.pathsep.join([str(programs), found.get("PATH", os.defpath)])
    found["PYTHONPATH"] = os.pathsep.join(filter(None, [found.get("PYTHONPATH"), *plugin.__path__]))
    return found


class VllmServer:
    def __init__(
        self,
        model: str,
        settings: Settings,
        context: int,
        capacity: Capacity,
        log: Path,
        draft: Path | None = None,
        replica: int = 0,
    ) -> None:
        python = vllm_python(settings)
        say(f"Starting vLLM for {model}; its log is {log}")
        # Not under TMPDIR or the home, since a socket's path may have only 107 bytes.
        self._private = tempfile.TemporaryDirectory(prefix="flywheel-vllm-", dir="/tmp", ignore_cleanup_errors=True)
        self.socket = Path(self._private.name, "api")
        self.url, self._log = UNIX_SCHEME + quote(str(self.socket), safe=""), log
        self.capacity, reloading = capacity, {"VLLM_SERVER_DEV_MODE": str(int(capacity.full))}
        arguments = server_arguments(model, settings, context, self.socket, capacity.rank, draft)
        argv = [sys.executable, "-m", processes.__name__, python, *arguments]
        variables = _variables(settings, replica, python, self._private.name) | reloading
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
        if self._process.poll() is not None:
            raise FlywheelError(f"vLLM ended: {processes.last_words(self._log)}")

    def stop(self) -> None:
        self._process.communicate()
        self._private.cleanup()

    def _wait_until_ready(self) -> None:
        client, deadline = Client(self.url, "", "sampler", retries=0), time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.require_alive()
            try:
                client.request("health")
                return
            except Refused:
                time.sleep(0.5)
        raise FlywheelError(f"vLLM did not start in {_START_SECONDS} seconds; see {self._log}")
