"""What do the prefill delayer, speculation and low precision gain, on rollouts of real tasks?

Every figure is of this machine, except those marked as simulated. `--vllm` names a Python that has vLLM.
"""

import dataclasses
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest.mock import patch

import delaying
import torch
from lab import MODEL, Lab, add_folder_option, new_lab
from reporting import Target, parser, report

from swe_flywheel.infra.home import size_of
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.agents.factory import AgentSetup, make_edit_prompt
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import Batch, JobSpec
from swe_flywheel.trainer.modeling.loading import compute_dtype, load_model
from swe_flywheel.trainer.modeling.quantized_export import write_quantized_model
from swe_flywheel.trainer.sampling.capabilities import (
    cache_truncates,
    fp8_attention_mode,
    this_machine,
    unsupported_settings,
)
from swe_flywheel.trainer.sampling.local import token_sampling as drawing
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from swe_flywheel.trainer.sampling.protocol import Request, Sampler
from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits
from swe_flywheel.trainer.sampling.vllm.sampler import VllmSampler
from swe_flywheel.verifiers.grading.cases import active_cases

TRAINING, TEST = ["pypi:toolz==1.0.0", "pypi:funcy==2.0"], ["pypi:semver==3.0.4"]
TASKS, TEST_TASKS, SAMPLES, BUDGET, DELAY_MS, INTERVAL = 96, 48, 4, 48, 2000, 4
UNSUPPORTED = unsupported_settings("vllm", this_machine())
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


class Trained(NamedTuple):
    lab: Lab
    result: dict[str, Any]
    prompts: list[list[int]]
    """Of the held-out tasks."""
    vllm: dict[str, Any]

    @property
    def weights(self) -> Path:
        return Path(self.result["folder"])

    def draft(self, checkpoint: str) -> Path:
        return next((self.lab.folder / "home/drafts").glob(f"{self.result[checkpoint]}-*"))

    def transformers(self, draft: Path | None = None, **serving: Any) -> TransformersSampler:
        sampler = TransformersSampler(MODEL, ServingSettings(**serving))
        sampler.load(self.weights)
        sampler.use_draft(draft)
        return sampler

    def server(self, arguments: Sequence[str] = (), **serving: Any) -> VllmSampler:
        options = self.vllm | {"arguments": [*self.vllm["arguments"], *arguments]}
        sampler = VllmSampler(MODEL, self.lab.but(sampler=options, serving=serving).home())
        sampler.load(self.weights)
        return sampler

    def rollouts(self, sampler: Sampler, tasks: int = TEST_TASKS) -> Batch:
        prompts = self.prompts[:tasks]
        requests = [
            Request(one, list(range(SAMPLES * at, SAMPLES * (at + 1))), BUDGET) for at, one in enumerate(prompts)
        ]
        return {
            "groups": [
                {"prompt": prompt, "samples": [{"tokens": one.tokens, "logprobs": one.logprobs} for one in group]}
                for prompt, group in zip(prompts, sampler.sample(requests, 1.0), strict=True)
            ]
        }

    def kl(self, batch: Batch, **rounding: Any) -> float:
        spec = JobSpec("policy", MODEL, str(self.weights), 1, 0, 16, 1.0, 2.0, 0, pack_tokens=448)
        return Learner(dataclasses.replace(spec, **rounding)).score_trial(batch)["kl"]


def figure(name: str, value: float, digits: int = 2) -> Target:
    return Target(f"{name} (no target)", round(value, digits), 0, True)


def delayer(trained: Trained) -> Iterator[Target]:
    """All three servers are up, and take turns, so that load falls on each."""
    servers = {
        "off": trained.server(),
        f"--prefill-schedule-interval {INTERVAL}": trained.server([f"--prefill-schedule-interval={INTERVAL}"]),
        "delayer": trained.server(prefill_delay_ms=DELAY_MS),
    }
    seen, outputs = {name: list[delaying.Served]() for name in servers}, {}
    try:
        for one in servers.values():
            trained.rollouts(one, 1)
        for name in [*servers, *reversed(servers)]:
            adapter = servers[name]._replicas[0]._serving
            served, outputs[name] = delaying.measure(servers[name].urls[0], adapter, trained.prompts, BUDGET)
            seen[name].append(served)
    finally:
        for one in servers.values():
            one.close()
    off, interval, delayed = outputs.values()
    same, usual = (100 * fmean(map(list.__eq__, off, other)) for other in (delayed, interval))
    yield Target("delayer: greedy replies unchanged (%)", round(same, 1), 90, same >= 90)
    yield figure("greedy replies unchanged between two servers with no delayer (%)", usual, 1)
    means = {name: delaying.Served(*map(fmean, zip(*found, strict=True))) for name, found in seen.items()}
    yield from _compared("measured", means)
    traffic = [(len(prompt), len(reply)) for prompt, reply in zip(trained.prompts, off, strict=True)] * 40
    for name, longer, surcharge in (
        ("", 1, 0),
        (", replies x15", 15, 0),
        (", an assumed 10 ms a prefill step", 1, 0.01),
    ):
        lengths, policies = (
            [(one, longer * reply) for one, reply in traffic],
            delaying.policies(DelayLimits(0.05, 4), INTERVAL),
        )
        simulated = {called: delaying.simulate(lengths, one, surcharge) for called, one in policies.items()}
        yield from _compared(f"simulated H100{name}", simulated)


def _compared(where: str, served: dict[str, delaying.Served]) -> Iterator[Target]:
    for name, one in served.items():
        yield from (figure(f"{where}, {name}: {what.replace('_', ' ')}", x, 3) for what, x in one._asdict().items())
    gain = 100 * (served["delayer"].tokens_per_minute / served["off"].tokens_per_minute - 1)
    yield Target(f"{where}: the delayer's gain in throughput (%)", round(gain, 1), 10, gain >= 10)


def speculation(trained: Trained) -> Iterator[Target]:
    first = trained.result["first_draft"]
    yield Target(
        f"first draft: levelled off, after {first['epochs']} epochs", first["plateau"], 1, bool(first["plateau"])
    )
    drafts = {"frozen draft": trained.draft("started_from"), "online draft": trained.draft("checkpoint")}
    # The confidence head trades accepted tokens for time, so the drafts are compared with every guess verified.
    ways: dict[str, dict[str, Any]] = {
        "no speculation": {},
        "n-grams": {"speculation": "ngram"},
        **{name: {"draft": one, "speculation": "draft", "draft_confidence": 0} for name, one in drafts.items()},
        "online draft with its confidence head": {"draft": drafts["online draft"], "speculation": "draft"},
    }
    batches, accepted = {}, {}
    for name, serving in ways.items():
        batches[name] = trained.rollouts(sampler := trained.transformers(**serving))
        accepted[name] = (found := sampler.meter.read()).get("accepted_length", 1)
        yield figure(f"{name}: accepted length", accepted[name])
        yield figure(f"{name}: tokens per minute", found["tokens_per_minute"], 0)
    gain = 100 * (accepted["online draft"] / accepted["frozen draft"] - 1)
    yield Target("accepted length: online over frozen (%)", round(gain, 1), 15, gain >= 15)
    # A rule can only show its fault where guesses are accepted.
    best = max(accepted, key=accepted.__getitem__)
    with patch("swe_flywheel.trainer.sampling.local.sampler.extend", _accepts_the_likeliest):
        broken = trained.rollouts(trained.transformers(**ways[best]))
    right, wrong = (_fit(trained, one) for one in (batches[best], broken))
    yield Target(f"{best}: samples follow the target: p", round(right, 3), 0.01, right > 0.01)
    yield Target("the same under a broken acceptance rule: p", float(f"{wrong:.2g}"), 0.01, wrong < 0.01)


def _accepts_the_likeliest(replies: Any, logits: torch.Tensor, guesses: Sequence[int | None], *rest: Any) -> None:
    """A rule that is right only for greedy decoding."""
    favoured = logits.clone()
    for place, guess in enumerate(guesses):
        if guess == int(logits[place].argmax()):
            favoured[place, guess] += 100
    drawing.draw_tokens(replies, favoured, guesses, *rest)


@torch.no_grad()
def _fit(trained: Trained, batch: Batch) -> float:
    """The two-sided p that the tokens are as surprising as the target's entropy says, by a plain forward pass."""
    from peft import PeftModel

    model, excess, variance = PeftModel.from_pretrained(load_model(MODEL), str(trained.weights)), 0.0, 0.0
    for group in batch["groups"]:
        replies = [one["tokens"] for one in group["samples"]]
        for tokens in map(list, set(map(tuple, replies))):
            given = torch.tensor([group["prompt"] + tokens[:-1]], device=model.device)
            logprobs, times = (
                model(given, logits_to_keep=len(tokens)).logits[0].float().log_softmax(-1),
                replies.count(tokens),
            )
            mean, square = ((logprobs.exp() * logprobs**power).sum(-1) for power in (1, 2))
            excess += times * float((logprobs[range(len(tokens)), tokens] - mean).sum())
            variance += times * float((square - mean**2).sum())
    return math.erfc(abs(excess) / math.sqrt(2 * variance))


def precision(trained: Trained) -> Iterator[Target]:
    lab, plain = trained.lab, load_model(MODEL).num_parameters() * 2
    yield figure("unrounded: KL", trained.kl(trained.rollouts(trained.transformers(), 24)), 5)
    yield figure("unrounded: held-out solve rate (%)", _solved(lab, trained.result["checkpoint"]), 1)
    for name in ("fp8", "nvfp4"):
        batch = trained.rollouts(trained.transformers(precision=name), 24)
        yield from _aware(f"{name} weights", trained.kl(batch, precision=name), trained.kl(batch))
        with tempfile.TemporaryDirectory() as folder:
            write_quantized_model(MODEL, name, Path(folder))
            saved = 100 * (1 - size_of(Path(folder, "model.safetensors")) / plain)
        yield figure(f"{name}: bytes of weights saved (%)", saved, 1)
        rounded = lab.but(serving={"precision": name})
        yield figure(f"{name}: held-out solve rate (%)", _solved(rounded, trained.result["checkpoint"]), 1)
    if cause := UNSUPPORTED.get("kv_cache"):
        yield Target(f"vLLM's FP8 KV cache: not measured, since {cause}", 0, 1, False)
        return
    with closing(trained.server(kv_cache="fp8")) as server:
        batch = trained.rollouts(server, 24)
    ours = lab.but(serving={"kv_cache": "fp8"}).home().settings
    aware = trained.kl(batch, fp8_attention=fp8_attention_mode(ours), fp8_truncates=cache_truncates(ours))
    unaware = trained.kl(batch)
    yield from (one._replace(name=f"{one.name} (apart)") for one in _aware("vLLM's FP8 KV cache", aware, unaware))


def _aware(name: str, aware: float, unaware: float) -> Iterator[Target]:
    yield from (figure(f"{name}: KL with QAT", aware, 5), figure(f"{name}: KL without", unaware, 5))
    yield Target(f"{name}: KL with QAT over KL without", round(aware / unaware, 2), 0.5, aware <= unaware / 2)


def _solved(lab: Lab, checkpoint: str) -> float:
    return 100 * fmean(lab("eval", checkpoint, "--set", "test", "--split", "test")["by_task"].values())


def iterations(trained: Trained) -> Iterator[Target]:
    """No one sampler supports every setting on a CPU."""
    small = trained.lab.but(
        training={"steps": 2, "groups": 2, "samples": 4}, rollout={"tasks": 2}, audit={"near_misses": 1, "inputs": 32}
    )
    scheduling = {"prefill_delay_ms": 200, "kv_budget": 0.8, "kv_cache": "fp8"}
    scheduling = {name: value for name, value in scheduling.items() if name not in UNSUPPORTED}
    both = {
        "transformers": small.but(serving={"speculation": "draft", "precision": "nvfp4"}),
        "vllm": small.but(sampler=trained.vllm, serving=scheduling),
    }
    for name, lab in both.items():
        ran = lab("run", TRAINING[0], "--set", name, "--limit", 8, "--model", trained.result["checkpoint"])
        steps = ran["iterations"][0]["stages"]["train"]["steps"]
        say(f"With {name}: {steps}")
        highest = max(step["kl"] for step in steps)
        yield Target(f"an iteration with all that {name} supports: highest KL", round(highest, 4), 0.05, highest < 0.05)


PARTS = {one.__name__: one for one in (speculation, precision, iterations, delayer)}


def targets(lab: Lab, test: Sequence[str], python: str | None, parts: Sequence[str]) -> Iterator[Target]:
    lab.mine("default", "train", TRAINING, TASKS)
    lab.mine("test", "test", test, TEST_TASKS)
    result = lab.but(serving={"speculation": "draft", "draft_groups": TASKS})("train", "--as-is", "--model", "base")
    home, sampler, setup = lab.home(), TransformersSampler(MODEL), AgentSetup("single", "line", 640)
    prompts = [
        sampler.encode_prompt(make_edit_prompt(home, one, setup).messages("high"))
        for one in active_cases(home.store, "test")
    ]
    vllm: dict[str, Any] = {"backend": "vllm", "arguments": [], **({"python": python} if python else {})}
    if not torch.cuda.is_available():
        variables = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
        variables["LD_PRELOAD"] = ":".join(map(str, Path(python or "").parent.parent.glob("lib/libiomp5.so")))
        # A CPU that has to emulate bfloat16 is many times faster in float32.
        arguments = ["--enforce-eager", f"--dtype={str(compute_dtype()).removeprefix('torch.')}"]
        vllm |= {"arguments": arguments, "variables": variables, "memory_share": 0.15}
    for part in parts:
        for target in PARTS[part](Trained(lab, result, prompts, vllm)):
            say(f"{target.name}: {target.value}")
            yield target


if __name__ == "__main__":
    arguments = add_folder_option(parser(__doc__))
    arguments.add_argument("--vllm", metavar="PYTHON", default=os.environ.get("FLYWHEEL_TEST_VLLM"))
    arguments.add_argument("--part", choices=PARTS, action="append", help="only this one; repeatable")
    given = arguments.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with new_lab(given.folder, SETTINGS) as mined:
        report(list(targets(mined, given.source or TEST, given.vllm, given.part or list(PARTS))), given.json)
