"""A real vLLM server with a small model of random weights. FLYWHEEL_TEST_VLLM names the Python that has it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
import transformers

from swe_flywheel.environments.sets.membership import member_record
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.steps import run_job
from swe_flywheel.trainer.job.trial import score_trial
from swe_flywheel.trainer.job_folder import JobFolder, JobSpec
from swe_flywheel.trainer.modeling.draft_model import DSpark, draft_config
from swe_flywheel.trainer.modeling.qat import to_fp8
from swe_flywheel.trainer.sampling.hardware import Machine, this_machine
from swe_flywheel.trainer.sampling.mismatch_check import require_agreement
from swe_flywheel.trainer.sampling.protocol import Request
from swe_flywheel.trainer.sampling.vllm.sampler import VllmSampler
from swe_flywheel.trainer.sampling.vllm.server import server_arguments
from tests.helpers import case_for, flywheel, open_home
from tests.listeners import listeners, needs_root, openings
from tests.repositories import write
from tests.servers import forwarding
from tests.trainer.tiny import try_sampler, write_architecture

pytestmark = pytest.mark.slow
# vLLM imports these for images, which it is never given. They need torchvision, which has no build for this torch.
NO_IMAGES = """
import sys, types
for name in ("qwen2_vl.image_processing_qwen2_vl", "qwen3_vl.video_processing_qwen3_vl"):
    module = sys.modules[f"transformers.models.{name}"] = types.ModuleType(name)
    module.smart_resize = module.Qwen2VLImageProcessor = module.Qwen3VLVideoProcessor = type
"""
QUIET = {"VLLM_NO_USAGE_STATS": "1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}


@pytest.fixture(scope="module")
def model(small_model):
    return small_model


def cpu_options(python):
    variables = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_WAIT_POLICY": "PASSIVE"}
    variables |= {"LD_PRELOAD": ":".join(map(str, Path(python).parent.parent.glob("lib/libiomp5.so")))}
    arguments = ["--enforce-eager", "--max-num-batched-tokens=512"]
    return {"python": python, "variables": variables, "arguments": arguments, "memory_share": 0.3}


@pytest.fixture(scope="module")
def sampler(python, model, tmp_path_factory):
    sampler = VllmSampler(
        model,
        open_home(
            tmp_path_factory.mktemp("vllm"),
            sampler=cpu_options(python),
            serving={"prefill_delay_ms": 300, "kv_budget": 0.9},
            model={"context_tokens": 1024},
            training={"weights": "full"},
        ),
    )
    sampler._support = sampler._support._replace(lora_rank=16)  # Or an adapter would restart it.
    draw(sampler, 1.0)
    started = psutil.Process(sampler._servers[0]._process.pid).children(recursive=True)
    yield sampler
    sampler.close()
    assert started and not [process for process in started if process.is_running() and process.status() != "zombie"]


@pytest.fixture(scope="module")
def url(sampler):
    """The same server, as if it were the user's own."""
    with forwarding(sampler._servers[0].socket) as address:
        yield f"http://{address}"


def draw(sampler, temperature):
    prompt = sampler.encode_prompt([{"role": "user", "content": "Tell me about one thing that a harbour needs."}])
    drawn = next(sampler.sample([Request(prompt, list(range(8)), 12)], temperature))
    samples = [
        {"tokens": reply.tokens, "logprobs": reply.logprobs, "advantage": i % 2 - 0.5} for i, reply in enumerate(drawn)
    ]
    return {"groups": [{"prompt": prompt, "samples": samples}]}


@needs_root
def test_no_listener_of_the_server_or_its_engine_serves_another_user_or_site(sampler):
    addresses = listeners(psutil.Process(sampler._servers[0]._process.pid))
    assert addresses and openings(addresses) == []
    assert len(draw(sampler, 1.0)["groups"][0]["samples"]) == 8


@pytest.mark.parametrize(("weights", "rate", "temperature"), [("lora", 1e-2, 0.7), ("full", 1e-2, 1.0)])
def test_it_follows_the_trainer_to_new_weights_and_back(sampler, model, tmp_path, weights, rate, temperature):
    spec, folder = JobSpec("policy", model, None, 1, rate, 16, temperature, 2.0, 0, weights), JobFolder(tmp_path)
    folder.write_spec(spec)
    before = draw(sampler, temperature)
    folder.write_batch(1, before)
    run_job(folder)
    sampler.load(folder.weights(1))
    after, trained = draw(sampler, temperature), Learner(replace(spec, adapter=str(folder.weights(1))))
    sampler.load(None)
    assert folder.metrics(1)["kl"] < 0.01 and score_trial(trained, after)["kl"] < 0.01
    assert min(score_trial(trained, batch)["kl"] for batch in (before, draw(sampler, temperature))) > 0.05


def test_an_adapter_of_a_multimodal_model_reaches_it(python, spec, tmp_path):
    spec = replace(spec, model=write_architecture("qwen3.5", tmp_path / "model"), lora_rank=16)
    options = cpu_options(python)
    options["variables"]["PYTHONPATH"] = str(write(tmp_path / "site", {"sitecustomize.py": NO_IMAGES}))
    home = open_home(tmp_path / "home", sampler=options, model={"context_tokens": 512})
    with closing(VllmSampler(spec.model, home)) as sampler:
        require_agreement(try_sampler(sampler, spec, tmp_path / "job"), 0.02)
        sampler._is_multimodal = False  # With peft's names, vLLM takes the adapter and applies nothing.
        with pytest.raises(FlywheelError, match=r"shows only \d% of their effect"):
            require_agreement(try_sampler(sampler, spec, tmp_path / "unrenamed"), 0.02)


def test_it_sleeps_until_it_is_asked_again(sampler):
    def is_sleeping():
        return sampler._replicas[0]._client.request("is_sleeping").document["is_sleeping"]

    before = draw(sampler, 0)
    sampler.sleep()
    assert is_sleeping()
    after = draw(sampler, 0)
    assert (
        not is_sleeping() and after["groups"][0]["samples"][0]["tokens"] == before["groups"][0]["samples"][0]["tokens"]
    )


def test_vllm_takes_our_limits_for_the_longest_speculation(python, model, tmp_path):
    settings = open_home(tmp_path, serving={"speculation": "ngram", "draft_tokens": 32}).settings
    flags = [flag for flag in server_arguments(model, settings, 1024, Path("api"), 16)[2:] if "--uds" not in flag]
    script = Path(__file__).with_name("check_arguments.py")
    done = subprocess.run([python, script, *flags], capture_output=True, text=True, env=os.environ | QUIET)
    assert done.stdout.splitlines()[-2:] == ["ours: taken", "without our limits: refused"], done.stderr[-3000:]


def test_the_commands_train_through_its_url_and_roll_out_through_its_chat_api(url, model, home, tmp_path, on_server):
    settings = f"""
        sampler.url = "{url}/v1"
        model = {{name = "{model}", temperature = 0.8, context_tokens = 512, output_tokens = 16}}
        training = {{groups = 1, samples = 4, warm_start_examples = 0, calibration_tasks = 0, audit_every = 0}}
    """
    write(tmp_path, {"flywheel.toml": settings, "chat.toml": "model = {turns = 2, output_tokens = 8}"})
    trained, _ = flywheel("train", "--as-is", "--steps", 2, "--home", home.path, cwd=tmp_path)
    assert max(trained["sampler_kl"], *(step["kl"] for step in trained["steps"])) < 0.01
    arguments = "--model", f"{url}/v1#{model}", "--samples", 1, "--config", "chat.toml", "--home", home.path
    home.store.add(member_record("one", case_for(home, "commit", "clamp").task))
    sampled, _ = flywheel("rollout", "--set", "one", *arguments, cwd=tmp_path)
    assert sampled["agent"] == "shell" and len(sampled["rollouts"]) == sampled["solve_rate"]["n"] > 0


def test_the_delayer_holds_prompts_that_come_while_it_decodes_and_changes_no_greedy_token(sampler):
    def greedy(request):
        return next(sampler.sample([request], 0))[0]

    requests = [Request(list(range(100 * at, 100 * at + 40)), [0], 3) for at in range(1, 4)]
    alone = list(map(greedy, requests))
    sampler.meter.read()  # Resets it.
    with ThreadPoolExecutor(1) as pool:
        decoding, held = pool.submit(greedy, Request([7, 8, 9], [0], 600)), []
        while not decoding.done():
            held.append([greedy(request).tokens for request in requests])
    assert held and all(tokens == [reply.tokens for reply in alone] for tokens in held)
    assert "The prefill delayer has held a prompt" in (sampler._home.path / "vllm.log").read_text()
    measured = sampler.meter.read()
    assert measured["tokens_per_minute"] > 0 and 0 < measured["kv_share"] < 1 < measured["kv_tokens"]


def test_seeded_prompts_that_overfill_a_step_get_the_tokens_of_their_seeds(sampler):
    requests = [Request(list(range(at, at + 900)), [at], 2) for at in range(10, 26)]
    in_parts = [group[0].tokens for group in sampler.sample(requests, 1.0)]
    from_cache = [next(sampler.sample([request], 1.0))[0].tokens for request in requests]
    # Rounding differs with the batch, and may tip a close draw.
    assert sum(first == second for first, second in zip(in_parts, from_cache, strict=True)) >= 12


def test_vllms_cpu_kernel_writes_our_fp8_cache_or_is_missing_where_we_say_so(python, tmp_path):
    states = torch.randn(32, 1, 64, generator=torch.Generator().manual_seed(0)) * torch.logspace(-3, 3, 64)
    torch.save(states, path := tmp_path / "values.pt")
    done = subprocess.run([python, Path(__file__).with_name("cache_in_fp8.py"), path], capture_output=True, text=True)
    if not this_machine().avx512:
        assert "Unsupported CPU attention configuration" in done.stderr
        return
    assert done.returncode == 0, done.stderr[-3000:]
    written = torch.load(path).view(torch.float8_e4m3fn).float().view_as(states)
    assert torch.equal(written, to_fp8(states, truncates=True)) and not torch.equal(written, to_fp8(states))


def test_vllms_own_loader_takes_our_draft(python, model, tmp_path):
    DSpark(draft_config(transformers.AutoConfig.from_pretrained(model), 7)).save(draft := tmp_path / "draft")
    command = server_arguments(
        model, open_home(tmp_path, serving={"speculation": "draft"}).settings, 9, Path("api"), 16, draft
    )
    (speculation,) = (flag.partition("=")[2] for flag in command if flag.startswith("--speculative-config"))
    script = Path(__file__).with_name("load_draft.py")
    done = subprocess.run([python, script, model, speculation], capture_output=True, text=True, env=os.environ | QUIET)
    assert "loaded Qwen3DSparkForCausalLM True" in done.stdout, done.stderr[-3000:]


def test_a_server_with_another_model_is_refused(url, model, spec, tmp_path):
    with pytest.raises(InputError, match=f"serves {model}"):
        VllmSampler(spec.model, open_home(tmp_path, sampler={"url": url}))


def test_a_server_that_cannot_start_says_why(spec, tmp_path):
    sampler = VllmSampler(spec.model, open_home(tmp_path, sampler={"python": f"{sys.executable}-missing"}))
    with pytest.raises(FlywheelError, match=r"vLLM ended: cannot start .*-missing"):
        next(sampler.sample([Request([1], [0], 1)], 1.0))


def test_full_weights_with_a_tied_head_are_refused_on_a_cpu(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(f"{VllmSampler.__module__}.this_machine", lambda: Machine(0, True, True))
    with pytest.raises(InputError, match="head is tied"):
        VllmSampler(spec.model, open_home(tmp_path / "home", training={"weights": "full"}))
    with pytest.raises(InputError, match="head is tied"):
        VllmSampler(spec.model, open_home(tmp_path / "home")).load(Path(spec.model))
