"""Run the training job and the transformers sampler on one GPU, on random weights of Qwen3-4B's shape.

It downloads nothing, and needs only torch, transformers and peft: `PYTHONPATH=src python benchmarks/gpu.py`. The part
`precision` also needs torchao and compressed-tensors. `--tiny` runs the same code on a model that fits any CPU.
"""

import gc
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from support.plain_loop import PlainLoop
from support.random_models import QWEN3_4B, TINY, Scale, agent_batch, model_flops, sequence_lengths, write_model
from support.reporting import Target, at_least, at_most, figure, make_parser, report

from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.steps import run_job
from swe_flywheel.trainer.job.trial import score_trial
from swe_flywheel.trainer.job_folder import Batch, Group, JobFolder, JobSpec, Sample
from swe_flywheel.trainer.memory import TrainingPlan, training_bytes
from swe_flywheel.trainer.modeling.shape import read_shape
from swe_flywheel.trainer.sampling.local.sampler import Speculation, TransformersSampler
from swe_flywheel.trainer.sampling.protocol import Request

ON_GPU = torch.cuda.is_available()
MAX_SAMPLER_KL = 0.05
"""The default of `training.max_sampler_kl`."""
SHALLOW_LAYERS = 4
"""The depth for the parts that write full weights."""


class Subject:
    """A model of some scale, which is written to `folder` when it is first needed."""

    def __init__(self, scale: Scale, folder: Path) -> None:
        self.scale = scale
        self.folder = folder

    @cached_property
    def spec(self) -> JobSpec:
        """A job that trains the model's adapter, with the default settings."""
        model = self.folder / "model"
        return JobSpec(
            objective="policy",
            model=str(model),
            adapter=str(write_model(self.scale, model)),
            steps=1,
            learning_rate=1e-5,
            lora_rank=self.scale.lora_rank,
            temperature=1.0,
            max_importance_ratio=2.0,
            seed=0,
            gradient_checkpointing=True,
            context_tokens=self.scale.context,
        )


class Bench(NamedTuple):
    """What each part is given."""

    deep: Subject
    shallow: Subject
    steps: int
    peak_flops: float


class TrainingRun(NamedTuple):
    """What one loop did with the batches."""

    gradient: torch.Tensor
    first_seconds: float
    seconds: float
    peak_bytes: int


def seconds_on_device(work: Callable[[Batch], object], batch: Batch) -> float:
    """Return the time until the device has finished the work."""
    began = time.perf_counter()
    work(batch)
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - began


def flat(tensors: Iterable[Any]) -> torch.Tensor:
    """Join tensors into one vector on the CPU."""
    return torch.cat([tensor.detach().flatten().float().cpu() for tensor in tensors])


def percent_apart(vector: torch.Tensor, reference: torch.Tensor) -> float:
    """Return the distance between two vectors, as a percentage of the second's length."""
    return float(100 * (vector - reference).norm() / reference.norm())


def free_memory() -> None:
    """Let go of what an earlier model left on the GPU, and start the count of its peak again."""
    gc.collect()
    if ON_GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def train(make: Callable[[JobSpec], Learner | PlainLoop], spec: JobSpec, batches: list[Batch]) -> TrainingRun:
    """Take the gradient of the first batch, which also warms up, and then time a step on each of the others."""
    free_memory()
    loop = make(spec)
    first_seconds = seconds_on_device(loop.accumulate, batches[0])
    gradient = flat(weight.grad for weight in loop.weights.values())
    loop.model.zero_grad()
    seconds = sum(seconds_on_device(loop.update, batch) for batch in batches[1:])
    return TrainingRun(gradient, first_seconds, seconds, torch.cuda.max_memory_allocated() if ON_GPU else 0)


def memory_figures(name: str, spec: JobSpec, peak_bytes: int) -> Iterator[Target]:
    """Yield a job's peak memory on a GPU, and how far the estimate is from it."""
    if ON_GPU:
        rank = spec.lora_rank if spec.weights == "lora" else None
        plan = TrainingPlan(rank, spec.context_tokens, checkpointing=bool(spec.gradient_checkpointing))
        estimate = training_bytes(read_shape(spec.model), plan)
        yield figure(f"{name}: peak GB", peak_bytes / 1e9, 1)
        yield at_most(f"{name}: % error of {estimate / 1e9:.1f} GB", 100 * abs(estimate / peak_bytes - 1), 15, 1)


def speed(bench: Bench) -> Iterator[Target]:
    """Train an adapter with our job and with the plain loop. No two batches have the same lengths."""
    scale, spec = bench.deep.scale, bench.deep.spec
    batches = [agent_batch(scale, seed) for seed in range(1 + bench.steps)]
    tokens = sum(sum(sequence_lengths(batch)) for batch in batches[1:])
    flops = sum(model_flops(scale, batch) for batch in batches[1:])
    plain, ours = (train(make, spec, batches) for make in (PlainLoop, Learner))
    for name, run in (("plain loop", plain), ("job", ours)):
        yield figure(f"{name}: tokens a second", tokens / run.seconds, 0)
        yield figure(f"{name}: seconds for the first batch", run.first_seconds, 1)
        if ON_GPU:
            yield figure(f"{name}: % MFU", 100 * flops / run.seconds / bench.peak_flops, 1)
    if ON_GPU:
        yield figure("plain loop: peak GB", plain.peak_bytes / 1e9, 1)
        yield at_least("times the plain loop's speed", plain.seconds / ours.seconds, 1.5, 2)
    yield at_most("% between the two gradients", percent_apart(ours.gradient, plain.gradient), 10, 3)
    yield from memory_figures("job", spec, ours.peak_bytes)


def memory(bench: Bench) -> Iterator[Target]:
    """Compare the estimate with the peak under other settings."""
    cases: dict[str, tuple[Subject, int, dict[str, Any]]] = {
        "a quarter of the context": (bench.deep, 4, {}),
        "an eighth, not checkpointed": (bench.deep, 8, {"gradient_checkpointing": False}),
        "full weights, shallow": (bench.shallow, 1, {"weights": "full", "adapter": None}),
    }
    for name, (subject, divisor, changes) in cases.items():
        scale = subject.scale._replace(context=subject.scale.context // divisor)
        spec = replace(subject.spec, context_tokens=scale.context, **changes)
        run = train(Learner, spec, [agent_batch(scale, 0, samples=2)] * 3)
        yield from memory_figures(name, spec, run.peak_bytes)


def allocated_peak(work: Callable[[Batch], object], batch: Batch) -> int:
    """Return the most bytes of tensors that the work held at once, on the CPU or the GPU."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work(batch)
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")))


def logits(bench: Bench) -> Iterator[Target]:
    """Measure how much more a longer reply adds to the peak with a larger vocabulary, on the tiny model."""
    vocabularies, lengths = (8192, 16384), (2048, 4096)
    growth: dict[str, list[int]] = {"plain loop": [], "job": []}
    for vocabulary in vocabularies:
        scale = TINY._replace(config=TINY.config | {"vocab_size": vocabulary}, context=2 * max(lengths))
        spec = replace(Subject(scale, bench.deep.folder / str(vocabulary)).spec, compile=False)
        for name, loop in (("plain loop", PlainLoop(spec)), ("job", Learner(spec))):
            replies = [Sample(tokens=[1] * n, mask=[1] * n, logprobs=[-9.0] * n, advantage=1.0) for n in lengths]
            batches = [Batch(groups=[Group(prompt=[1], samples=[reply])]) for reply in replies]
            loop.accumulate(batches[0])  # The gradients are made once.
            short, long = (allocated_peak(loop.accumulate, batch) for batch in batches)
            growth[name].append(long - short)
    more_logits = (vocabularies[1] - vocabularies[0]) * (lengths[1] - lengths[0])
    per_logit = {name: (large - small) / more_logits for name, (small, large) in growth.items()}
    yield figure("plain loop: bytes for each logit", per_logit["plain loop"], 2)
    yield at_most("job: bytes for each logit", per_logit["job"], 0.1, 2)


def sample_group(sampler: TransformersSampler, scale: Scale) -> Batch:
    """Sample eight replies to a prompt like an agent's."""
    prompt = agent_batch(scale, 0, samples=1)["groups"][0]["prompt"]
    (replies,) = sampler.sample([Request(prompt, list(range(8)), min(64, scale.context // 8))], 1.0)
    samples = [Sample(tokens=reply.tokens, logprobs=reply.logprobs) for reply in replies]
    return Batch(groups=[Group(prompt=prompt, samples=samples)])


def sampling(bench: Bench) -> Iterator[Target]:
    """Sample with the adapter, and let the trainer score the samples."""
    spec = bench.deep.spec
    learner = Learner(spec)
    for name, speculation in (("sampler", None), ("sampler with n-grams", Speculation("ngram", 7, 0))):
        sampler = TransformersSampler(spec.model, speculation)
        sampler.load(Path(str(spec.adapter)))
        began = time.perf_counter()
        batch = sample_group(sampler, bench.deep.scale)
        seconds = time.perf_counter() - began
        scores = score_trial(learner, batch)
        yield figure(f"{name}: tokens a second", scores["tokens"] / seconds, 0)
        yield at_most(f"{name}: KL to the trainer", scores["kl"], MAX_SAMPLER_KL, 5)


def precision(bench: Bench) -> Iterator[Target]:
    """Sample from quantized weights. Score the samples with and without the trainer's rounding, and train on them."""
    spec = replace(bench.shallow.spec, adapter=None)
    unaware = Learner(spec)
    for name in ("fp8", "nvfp4"):
        batch = sample_group(TransformersSampler(spec.model, precision=name), bench.shallow.scale)
        for sample in batch["groups"][0]["samples"]:
            sample["advantage"] = 1.0
        unrounded = score_trial(unaware, batch)["kl"]
        for weights in ("lora", "full"):
            kl = Learner(replace(spec, precision=name, weights=weights)).update(batch)["kl"]
            yield at_most(f"{name}, {weights}: KL over that without rounding", kl / unrounded, 0.5, 3)
    batches = [agent_batch(bench.shallow.scale, seed, samples=2) for seed in range(2)]
    exact = train(Learner, spec, batches)
    for mode in ("cache", "scores"):
        run = train(Learner, replace(spec, fp8_attention=mode), batches)
        yield figure(f"FP8 {mode}: times as long a step", run.seconds / exact.seconds, 2)


def resume(bench: Bench) -> Iterator[Target]:
    """Run a job of three steps straight through, and again with a stop after the second."""
    subject = bench.shallow
    scale = subject.scale._replace(context=subject.scale.context // 4)

    def weights_after(spec: JobSpec, name: str, steps: int) -> torch.Tensor:
        folder = JobFolder(subject.folder / spec.weights / name)
        folder.write_spec(replace(spec, steps=steps))
        for step in range(1, steps + 1):
            folder.write_batch(step, agent_batch(scale, step, samples=3))
        with redirect_stdout(sys.stderr):
            run_job(folder)
        (file,) = folder.weights(steps).glob("*.safetensors")
        return flat(load_file(file).values())

    for spec in (subject.spec, replace(subject.spec, weights="full", adapter=None)):
        straight = weights_after(spec, "straight", 3)
        stopped = weights_after(spec, "stopped", 2)
        resumed = weights_after(spec, "stopped", 3)
        apart = percent_apart(resumed - stopped, straight - stopped)
        yield at_most(f"{spec.weights}: % between the resumed step and the straight one", apart, 10, 3)


PARTS = {part.__name__: part for part in (speed, memory, logits, sampling, precision, resume)}


def main() -> None:
    parser = make_parser(__doc__, reads_sources=False)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--part", action="append", choices=PARTS, default=[], help="only this one; repeatable")
    parser.add_argument("--steps", type=int, default=2, help="the timed steps of each loop")
    parser.add_argument("--peak-tflops", type=float, default=989, help="dense bfloat16; the default is an H100 SXM's")
    options = parser.parse_args()
    if not (ON_GPU or options.tiny):
        parser.error("torch sees no GPU; --tiny runs on a CPU")
    print(torch.cuda.get_device_name() if ON_GPU else "CPU", "with torch", torch.__version__, file=sys.stderr)
    scale = TINY if options.tiny else QWEN3_4B
    targets = []
    with tempfile.TemporaryDirectory() as folder:
        shallow = Subject(scale.with_layers(SHALLOW_LAYERS), Path(folder, "shallow"))
        bench = Bench(Subject(scale, Path(folder, "deep")), shallow, options.steps, options.peak_tflops * 1e12)
        for name in options.part or PARTS:
            torch.compiler.reset()  # As in a new job. torch compiles a function only so many times.
            for target in PARTS[name](bench):
                print(f"{target.name}: {target.value}", file=sys.stderr)
                targets.append(target)
    report(targets, options.json)


if __name__ == "__main__":
    main()
