"""A vLLM server on loopback that lasts as long as the command that started it."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.infra import processes
from swe_flywheel.infra.client import Client, Refused
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.launches import visible_gpus
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings import Settings
from swe_flywheel.infra.training_settings import ServingSettings
from swe_flywheel.trainer.job_folder import ADAPTER_FILES, is_adapter
from swe_flywheel.trainer.serving import plugin
from swe_flywheel.trainer.serving.plugin.flywheel_delayer import Limits

_LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)
_SHARED_GPU, _OWN_GPU = 0.4, 0.9
_START_SECONDS = 1800
_NGRAMS = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 4}
_VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
}


class Capacity(NamedTuple):
    """Which weights a server can take."""

    rank: int = 16
    full: bool = False
    """These go through a route that lets any local process run code in the server, so it is off unless needed."""

    def with_room_for(self, weights: Path | None) -> "Capacity":
        if weights and is_adapter(weights):
            return self._replace(rank=max(self.rank, json.loads((weights / ADAPTER_FILES[0]).read_text())["r"]))
        return self._replace(full=self.full or weights is not None)


def server_command(
    model: str, settings: Settings, context: int, port: int, rank: int, draft: Path | None = None
) -> list[str]:
    options = settings.sampler
    apart = options.gpus and settings.launcher.gpus and set(options.gpus).isdisjoint(settings.launcher.gpus)
    flags = {
        "model": model,
        "host": "127.0.0.1",
        "port": port,
        "max-model-len": context,
        "logprobs-mode": "processed_logprobs",  # After the temperature.
        "generation-config": "vllm",  # A model's own may cut off the tail.
        "max-lora-rank": next((one for one in _LORA_RANKS if one >= rank), rank),
        "tensor-parallel-size": len(options.gpus) // options.replicas or 1,
        "gpu-memory-utilization": options.memory_share or (_OWN_GPU if apart else _SHARED_GPU / _sharing(settings)),
        "worker-extension-cls": "flywheel_seeds.Extension",
        **_serving_flags(settings.serving, draft),
    }
    program = [options.python or sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]
    switches = ["--enable-lora", "--enable-per-request-metrics"]
    return [*program, *(f"--{name}={value}" for name, value in flags.items()), *switches, *options.arguments]


def _sharing(settings: Settings) -> int:
    return 1 if settings.sampler.gpus else settings.sampler.replicas


def _serving_flags(serving: ServingSettings, draft: Path | None) -> dict[str, str]:
    flags: dict[str, str] = {"kv-cache-dtype": serving.kv_cache} if serving.kv_cache else {}
    if serving.prefill_delay_ms:
        limits = Limits(serving.prefill_delay_ms / 1000, serving.prefill_batch)._asdict()
        flags |= {"scheduler-cls": "flywheel_delayer.scheduler", "additional-config": json.dumps({"delayer": limits})}
    guesses: dict[str, object] = {"num_speculative_tokens": serving.draft_tokens}
    if serving.speculation == "ngram":
        flags["speculative-config"] = json.dumps(guesses | _NGRAMS)
    elif serving.speculation and draft:
        flags["speculative-config"] = json.dumps(guesses | {"method": "dspark", "model": str(draft)})
    return flags


def _variables(settings: Settings, replica: int) -> dict[str, str]:
    options = settings.sampler
    each = len(options.gpus) // options.replicas
    own = visible_gpus(options.gpus[replica * each : (replica + 1) * each])
    found = os.environ | NO_TELEMETRY | _VARIABLES | own | options.variables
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
        say(f"Starting vLLM for {model}; its log is {log}")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self._log = f"http://127.0.0.1:{port}", log
        self.capacity, reloading = capacity, {"VLLM_SERVER_DEV_MODE": str(int(capacity.full))}
        argv = [
            sys.executable,
            "-m",
            processes.__name__,
            *server_command(model, settings, context, port, capacity.rank, draft),
        ]
        variables = _variables(settings, replica) | reloading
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
