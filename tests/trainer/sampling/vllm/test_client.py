"""The client of a vLLM server, against a stand-in that records what it is sent."""

import json
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from swe_flywheel.trainer.job_folder import ADAPTER_CONFIG
from swe_flywheel.trainer.sampling.metrics import ThroughputMeter
from swe_flywheel.trainer.sampling.protocol import Request
from swe_flywheel.trainer.sampling.vllm.client import Replica
from tests.servers import serving

MODELS = {"data": [{"id": "base", "root": "/models/base", "max_model_len": 64}]}
COMPLETION = {
    "choices": [{"token_ids": [4], "logprobs": {"token_logprobs": [-0.5]}}],
    "metrics": {"queue_time_ms": 1e9},
}
METRICS = """vllm:cache_config_info{{kv_cache_size_tokens="1000"}} 1.0
vllm:kv_cache_usage_perc{{engine="0"}} 0.25
vllm:spec_decode_num_drafts_total {drafts}
vllm:spec_decode_num_accepted_tokens_total {accepted}
"""


@pytest.fixture
def server():
    state = SimpleNamespace(posts=[], counts={"drafts": 10, "accepted": 10})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(METRICS.format(**state.counts) if self.path == "/metrics" else json.dumps(MODELS))

        def do_POST(self):
            state.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.answer(json.dumps(COMPLETION))

        def answer(self, text):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with serving(Handler) as address:
        state.replica = Replica(f"http://{address}/v1", "")
        yield state


@pytest.fixture
def adapter(tmp_path):
    (tmp_path / ADAPTER_CONFIG).touch()
    return tmp_path


def complete(server):
    return server.replica.complete(Request([1], [0], 1), 0, 1.0, [2])


def test_time_in_the_servers_queue_is_not_charged(server):
    assert complete(server) == ([4], [-0.5], 0)


def test_an_adapter_is_loaded_once_and_sampled_with_a_fresh_prefix_cache(server, adapter):
    complete(server)
    server.replica.switch_weights(adapter)
    server.replica.switch_weights(adapter)
    complete(server)
    before, load, after = (body for _, body in server.posts)
    assert (before["model"], after["model"]) == ("base", load["lora_name"])
    assert before["cache_salt"] != after["cache_salt"]


def test_the_base_weights_come_back_before_an_adapter_follows_full_weights(server, adapter):
    for weights in (adapter / "full", adapter, None):
        server.replica.switch_weights(weights)
    sent = [body["kwargs"]["weights_path"] if path == "/collective_rpc" else path for path, body in server.posts]
    assert sent == [str(adapter / "full"), "/models/base", "/v1/load_lora_adapter", "/v1/unload_lora_adapter"]


def test_only_the_speculation_since_it_connected_is_reported(server):
    server.counts, meter = {"drafts": 14, "accepted": 18}, ThroughputMeter()
    server.replica.report_metrics(meter)
    assert meter.read() == {"kv_share": 0.25, "kv_tokens": 250, "accepted_length": 3}
