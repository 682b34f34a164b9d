"""Measure what the prefill delayer, speculation and low precision gain, on rollouts of real tasks.

Every figure is of this machine. `--vllm` names a Python that has vLLM.
"""

import dataclasses
import math
import os
import tempfile
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from support.delaying import ServerSpeed, measure_server
from support.lab import FROM_BASE, MODEL, Lab, add_folder_option, new_lab
from support.reporting import Target, at_least, at_most, figure, make_parser, report

from swe_flywheel.api.results import RunResult, TrainResult
from swe_flywheel.infra.home import size_of
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.agents.factory import AgentSetup, make_edit_prompt
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.trial import score_trial
from swe_flywheel.trainer.job_folder import Batch, Group, JobSpec, Sample
from swe_flywheel.trainer.modeling.loading import compute_dtype, load_model
from swe_flywheel.trainer.modeling.quantized_export import write_quantized_model
from swe_flywheel.trainer.sampling.capabilities import cache_truncates, fp8_attention_mode, unsupported_settings
from swe_flywheel.trainer.sampling.hardware import this_machine
from swe_flywheel.trainer.sampling.local.sampler import Speculation, TransformersSampler
from swe_flywheel.trainer.sampling.local.token_sampling import SampleInProgress, draw_tokens
from swe_flywheel.trainer.sampling.protocol import Request, Sampler
from swe_flywheel.trainer.sampling.vllm.sampler import VllmSampler
from swe_flywheel.verifiers.grading.cases import active_cases

TRAINING = ["pypi:toolz==1.0.0", "pypi:funcy==2.0"]
TEST = ["pypi:semver==3.0.4"]
TASKS = 96
TEST_TASKS = 48
TASKS_FOR_KL = 24
SAMPLES = 4
REPLY_TOKENS = 48
DELAY_MS = 2000
PREFILL_INTERVAL = 4
UNSUPPORTED_BY_VLLM = unsupported_settings("vllm", this_machine())
SETTINGS: dict[str, Any] = {
    "mining": {"kinds": ["mutation"]},
    "model": {"name": MODEL, "agent": "single", "hint": "line", "context_tokens": 640},
    "training": {
        "include_forgeable": True,
        "warm_start_examples": 96,
        "steps": 24,
        "groups": 6,
        "pack_tokens": 448,
        "calibration_tasks": 0,
        "audit_every": 0,
    },
    "evaluation": {"efforts": ["high"], "samples": SAMPLES},
}


class TrainedPolicy(NamedTuple):
    """The policy that every part of the benchmark samples from, with the means to sample from it."""

    lab: Lab
    training: TrainResult
    prompts: list[list[int]]
    """The prompts of the held-out tasks, as token ids."""
    vllm_settings: Mapping[str, Any]
    """The `[sampler]` table that starts vLLM on this machine."""

    @property
    def weights(self) -> Path:
        """The folder of the trained adapter."""
        return Path(self.training["folder"])

    def draft_of(self, checkpoint: str) -> Path:
        """Return the folder of a checkpoint's own draft model."""
        return next((self.lab.folder / "home/drafts").glob(f"{checkpoint}-*"))

    def open_transformers(self, draft: Path | None = None, **serving: Any) -> TransformersSampler:
        """Load the policy in the transformers sampler, with these `[serving]` settings."""
        options = ServingSettings(**serving)
        sampler = TransformersSampler(MODEL, Speculation.asked_by(options), options.precision)
        sampler.load(self.weights)
        sampler.use_draft(draft)
        return sampler

    def open_vllm(self, arguments: Sequence[str] = (), **serving: Any) -> VllmSampler:
        """Load the policy in a vLLM sampler, with these server arguments and `[serving]` settings."""
        settings = {**self.vllm_settings, "arguments": [*self.vllm_settings["arguments"], *arguments]}
        sampler = VllmSampler(MODEL, self.lab.but(sampler=settings, serving=serving).home())
        sampler.load(self.weights)
        return sampler

    def sample(self, sampler: Sampler, tasks: int = TEST_TASKS) -> Batch:
        """Sample a group for each of the first held-out tasks, always with the same seeds."""
        prompts = self.prompts[:tasks]
        requests = [
            Request(prompt, list(range(SAMPLES * number, SAMPLES * (number + 1))), REPLY_TOKENS)
            for number, prompt in enumerate(prompts)
        ]
        groups = []
        for prompt, completions in zip(prompts, sampler.sample(requests, 1.0), strict=True):
            samples = [Sample(tokens=completion.tokens, logprobs=completion.logprobs) for completion in completions]
            groups.append(Group(prompt=prompt, samples=samples))
        return Batch(groups=groups)

    def kl(self, batch: Batch, **rounding: Any) -> float:
        """Return the KL between a batch's sampler and a trainer. `rounding` has the trainer's fields of `JobSpec`."""
        spec = JobSpec(
            objective="policy",
            model=MODEL,
            adapter=str(self.weights),
            steps=1,
            learning_rate=0,
            lora_rank=16,
            temperature=1.0,
            max_importance_ratio=2.0,
            seed=0,
            pack_tokens=448,
        )
        return score_trial(Learner(dataclasses.replace(spec, **rounding)), batch)["kl"]

    def percent_solved(self, lab: Lab) -> float:
        """Evaluate the policy with a lab's settings, and return its held-out solve rate."""
        return 100 * fmean(lab.evaluate(self.training["checkpoint"])["by_task"].values())


def delayer_targets(policy: TrainedPolicy) -> Iterator[Target]:
    """Compare the delayer with no delay and with prefills at a fixed interval, in vLLM and then in a simulation.

    All three servers are up at once, and take turns, so that load falls on each.
    """
    option = "--prefill-schedule-interval"
    servers = {
        "off": policy.open_vllm(),
        f"{option} {PREFILL_INTERVAL}": policy.open_vllm([f"{option}={PREFILL_INTERVAL}"]),
        "delayer": policy.open_vllm(prefill_delay_ms=DELAY_MS),
    }
    speeds: dict[str, list[ServerSpeed]] = {name: [] for name in servers}
    replies = {}
    try:
        for server in servers.values():
            policy.sample(server, tasks=1)  # This starts the server and loads the adapter.
        for name in [*servers, *reversed(servers)]:
            replica = servers[name]._replicas[0]
            model = replica._lora_name or replica.base_name
            speed, replies[name] = measure_server(servers[name].urls[0], model, policy.prompts, REPLY_TOKENS)
            speeds[name].append(speed)
    finally:
        for server in servers.values():
            server.close()

    undelayed, at_interval, delayed = replies.values()
    yield at_least("delayer: greedy replies unchanged (%)", _percent_equal(undelayed, delayed), 90, digits=1)
    unchanged = _percent_equal(undelayed, at_interval)
    yield figure("greedy replies unchanged between two servers with no delayer (%)", unchanged, digits=1)
    mean_speeds = {name: ServerSpeed(*map(fmean, zip(*turns, strict=True))) for name, turns in speeds.items()}
    yield from _speed_targets(mean_speeds)


def _percent_equal(replies: Sequence[list[int]], others: Sequence[list[int]]) -> float:
    return 100 * fmean(reply == other for reply, other in zip(replies, others, strict=True))


def _speed_targets(speeds: Mapping[str, ServerSpeed]) -> Iterator[Target]:
    for name, speed in speeds.items():
        for field, value in speed._asdict().items():
            yield figure(f"{name}: {field.replace('_', ' ')}", value, digits=3)
    gain = 100 * (speeds["delayer"].tokens_per_minute / speeds["off"].tokens_per_minute - 1)
    yield at_least("the delayer's gain in throughput (%)", gain, 10, digits=1)


def speculation_targets(policy: TrainedPolicy) -> Iterator[Target]:
    """Measure each way to speculate, and check that the one accepted most often leaves the distribution unchanged."""
    first_draft = policy.training["first_draft"]
    assert first_draft
    levelled_off = first_draft["plateau"]
    yield Target(f"first draft: levelled off, after {first_draft['epochs']} epochs", levelled_off, 1, levelled_off)

    frozen = policy.draft_of(policy.training["started_from"])
    online = policy.draft_of(policy.training["checkpoint"])
    # The confidence head trades accepted tokens for time, so the drafts are compared with every guess verified.
    methods: dict[str, dict[str, Any]] = {
        "no speculation": {},
        "n-grams": {"speculation": "ngram"},
        "frozen draft": {"draft": frozen, "speculation": "draft", "draft_confidence": 0},
        "online draft": {"draft": online, "speculation": "draft", "draft_confidence": 0},
        "online draft with its confidence head": {"draft": online, "speculation": "draft"},
    }
    batches = {}
    accepted_lengths = {}
    for name, serving in methods.items():
        sampler = policy.open_transformers(**serving)
        batches[name] = policy.sample(sampler)
        metrics = sampler.meter.read()
        accepted_lengths[name] = metrics.get("accepted_length", 1)
        yield figure(f"{name}: accepted length", accepted_lengths[name], digits=2)
        yield figure(f"{name}: tokens per minute", metrics["tokens_per_minute"], digits=0)
    gain = 100 * (accepted_lengths["online draft"] / accepted_lengths["frozen draft"] - 1)
    yield at_least("accepted length: online over frozen (%)", gain, 15, digits=1)

    # A wrong acceptance rule can show only where guesses are accepted.
    best = max(accepted_lengths, key=lambda name: accepted_lengths[name])
    with patch(f"{TransformersSampler.__module__}.{draw_tokens.__name__}", _draw_with_a_broken_rule):
        broken_batch = policy.sample(policy.open_transformers(**methods[best]))
    p_right = _surprise_p_value(policy, batches[best])
    p_broken = _surprise_p_value(policy, broken_batch)
    yield Target(f"{best}: samples follow the target: p", round(p_right, 3), 0.01, p_right > 0.01)
    yield Target("the same under a broken acceptance rule: p", float(f"{p_broken:.2g}"), 0.01, p_broken < 0.01)


def _draw_with_a_broken_rule(
    samples: list[SampleInProgress],
    logits: torch.Tensor,
    guesses: Sequence[int | None],
    temperature: float,
    end_tokens: Container[int],
) -> None:
    """Draw tokens, but always accept a guess that is the likeliest token. That is right only for greedy decoding."""
    favoured = logits.clone()
    for row, guess in enumerate(guesses):
        if guess == int(logits[row].argmax()):
            favoured[row, guess] += 100
    draw_tokens(samples, favoured, guesses, temperature, end_tokens)


@torch.no_grad()
def _surprise_p_value(policy: TrainedPolicy, batch: Batch) -> float:
    """Test whether the sampled tokens are as surprising as the policy's entropy says, by a plain forward pass.

    Return the two-sided p-value.
    """
    from peft import PeftModel

    model = PeftModel.from_pretrained(load_model(MODEL), str(policy.weights))
    excess = 0.0
    variance = 0.0
    for group in batch["groups"]:
        for reply, count in Counter(tuple(sample["tokens"]) for sample in group["samples"]).items():
            tokens = list(reply)
            inputs = torch.tensor([group["prompt"] + tokens[:-1]], device=model.device)
            logprobs = model(inputs, logits_to_keep=len(tokens)).logits[0].float().log_softmax(-1)
            mean = (logprobs.exp() * logprobs).sum(-1)
            mean_square = (logprobs.exp() * logprobs**2).sum(-1)
            excess += count * float((logprobs[range(len(tokens)), tokens] - mean).sum())
            variance += count * float((mean_square - mean**2).sum())
    return math.erfc(abs(excess) / math.sqrt(2 * variance))


def precision_targets(policy: TrainedPolicy) -> Iterator[Target]:
    """Measure the KL, size and solve rate with low-precision weights, and the KL with vLLM's FP8 KV cache."""
    bfloat16_bytes = 2 * load_model(MODEL).num_parameters()
    yield figure("unrounded: KL", policy.kl(policy.sample(policy.open_transformers(), TASKS_FOR_KL)), digits=5)
    yield figure("unrounded: held-out solve rate (%)", policy.percent_solved(policy.lab), digits=1)
    for precision in ("fp8", "nvfp4"):
        batch = policy.sample(policy.open_transformers(precision=precision), TASKS_FOR_KL)
        yield from _qat_targets(f"{precision} weights", policy.kl(batch, precision=precision), policy.kl(batch))
        with tempfile.TemporaryDirectory() as folder:
            write_quantized_model(MODEL, precision, Path(folder))
            saved = 100 * (1 - size_of(Path(folder, "model.safetensors")) / bfloat16_bytes)
        yield figure(f"{precision}: bytes of weights saved (%)", saved, digits=1)
        solved = policy.percent_solved(policy.lab.but(serving={"precision": precision}))
        yield figure(f"{precision}: held-out solve rate (%)", solved, digits=1)
    yield from _kv_cache_targets(policy)


def _kv_cache_targets(policy: TrainedPolicy) -> Iterator[Target]:
    if cause := UNSUPPORTED_BY_VLLM.get("kv_cache"):
        yield Target(f"vLLM's FP8 KV cache: not measured, since {cause}", 0, 1, False)
        return
    with closing(policy.open_vllm(kv_cache="fp8")) as server:
        batch = policy.sample(server, TASKS_FOR_KL)
    settings = policy.lab.but(serving={"kv_cache": "fp8"}).home().settings
    with_qat = policy.kl(batch, fp8_attention=fp8_attention_mode(settings), fp8_truncates=cache_truncates(settings))
    for target in _qat_targets("vLLM's FP8 KV cache", with_qat, policy.kl(batch)):
        yield target._replace(name=f"{target.name} (apart)")


def _qat_targets(name: str, with_qat: float, without_qat: float) -> Iterator[Target]:
    """Compare the KL of a trainer that rounds as the sampler does with that of a trainer that does not."""
    yield figure(f"{name}: KL with QAT", with_qat, digits=5)
    yield figure(f"{name}: KL without", without_qat, digits=5)
    ratio = round(with_qat / without_qat, 2)
    yield Target(f"{name}: KL with QAT over KL without", ratio, 0.5, with_qat <= without_qat / 2)


def iteration_targets(policy: TrainedPolicy) -> Iterator[Target]:
    """Run a small iteration with each sampler and the settings that it supports. On a CPU, neither supports all."""
    small = policy.lab.but(
        training={"steps": 2, "groups": 2, "samples": 4}, rollout={"tasks": 2}, audit={"near_misses": 1, "inputs": 32}
    )
    scheduling = {"prefill_delay_ms": 200, "kv_budget": 0.8, "kv_cache": "fp8"}
    supported = {name: value for name, value in scheduling.items() if name not in UNSUPPORTED_BY_VLLM}
    labs = {
        "transformers": small.but(serving={"speculation": "draft", "precision": "nvfp4"}),
        "vllm": small.but(sampler=policy.vllm_settings, serving=supported),
    }
    checkpoint = policy.training["checkpoint"]
    for name, lab in labs.items():
        result: RunResult = lab.run("run", TRAINING[0], "--set", name, "--limit", 8, "--model", checkpoint)
        steps = result["iterations"][0]["stages"]["train"]["steps"]
        say(f"With {name}: {steps}")
        highest_kl = max(step["kl"] for step in steps)
        yield at_most(f"an iteration with all that {name} supports: highest KL", highest_kl, 0.05, digits=4)


PARTS = {
    "speculation": speculation_targets,
    "precision": precision_targets,
    "iterations": iteration_targets,
    "delayer": delayer_targets,
}


def train_policy(lab: Lab, test_sources: Sequence[str], vllm_python: str | None) -> TrainedPolicy:
    """Mine the tasks, and train the policy with a draft model beside it."""
    lab.mine("default", "train", TRAINING, TASKS)
    lab.mine("test", "test", test_sources, TEST_TASKS)
    training = lab.but(serving={"speculation": "draft", "draft_groups": TASKS}).train(*FROM_BASE)

    home = lab.home()
    sampler = TransformersSampler(MODEL)
    setup = AgentSetup("single", "line", SETTINGS["model"]["context_tokens"])
    cases = active_cases(home.store, "test")
    prompts = [sampler.encode_prompt(make_edit_prompt(home, case, setup).messages("high")) for case in cases]

    vllm_settings: dict[str, Any] = {"backend": "vllm", "arguments": []}
    if vllm_python:
        vllm_settings["python"] = vllm_python
    if not torch.cuda.is_available():
        openmp = Path(vllm_python or "").parent.parent.glob("lib/libiomp5.so")
        # A CPU that has to emulate bfloat16 is many times faster in float32.
        vllm_settings["arguments"] = ["--enforce-eager", f"--dtype={str(compute_dtype()).removeprefix('torch.')}"]
        vllm_settings["variables"] = {
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "LD_PRELOAD": ":".join(map(str, openmp)),
        }
        vllm_settings["memory_share"] = 0.15
    return TrainedPolicy(lab, training, prompts, vllm_settings)


def targets(policy: TrainedPolicy, parts: Sequence[str]) -> Iterator[Target]:
    """Run these parts of the benchmark, and print each figure as soon as it is known."""
    for part in parts:
        for target in PARTS[part](policy):
            say(f"{target.name}: {target.value}")
            yield target


def main() -> None:
    parser = make_parser(__doc__)
    add_folder_option(parser)
    parser.add_argument("--vllm", metavar="PYTHON", default=os.environ.get("FLYWHEEL_TEST_VLLM"))
    parser.add_argument("--part", choices=PARTS, action="append", help="only this one; repeatable")
    options = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with new_lab(options.folder, SETTINGS) as lab:
        policy = train_policy(lab, options.source or TEST, options.vllm)
        report(list(targets(policy, options.part or list(PARTS))), options.json)


if __name__ == "__main__":
    main()
