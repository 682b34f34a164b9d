"""The job with the local sampler, on a tiny model with random weights."""

import re
from dataclasses import replace

import psutil
import pytest
import torch

from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.steps import run_job
from swe_flywheel.trainer.job.trainable import load_trainable
from swe_flywheel.trainer.job.trial import score_trial
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from tests.trainer.tiny import batch_from, last_weights, train, write_architecture, write_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(spec, tmp_path_factory):
    """A job that was resumed for each of eight steps, the sampler that followed it, and its batches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLYWHEEL_DTYPE", "float32")
        folder, sampler, batches = JobFolder(tmp_path_factory.mktemp("job")), TransformersSampler(spec.model), []
        for step in range(1, 9):
            batches.append(batch_from(sampler, 100 * step))
            train(folder, spec, batches)
            sampler.load(folder.weights(step))
    return folder, sampler, batches


def count_rewarded(batch):
    return sum(sample["advantage"] > 0 for sample in batch["groups"][0]["samples"])


def test_training_learns(trained):
    *_, batches = trained
    assert count_rewarded(batches[0]) < 26 and count_rewarded(batches[-1]) >= 30


def test_the_sampler_follows_each_step_with_no_gap(trained):
    folder, *_ = trained
    assert max(folder.metrics(step)["kl"] for step in range(1, 9)) < 1e-6


def test_the_sampler_returns_exactly_to_the_base_model(trained):
    _, sampler, batches = trained
    sampler.load(None)
    assert batch_from(sampler, 100) == batches[0]


def test_a_resumed_job_ends_with_the_weights_of_an_undisturbed_one(trained, spec, tmp_path):
    folder, _, batches = trained
    undisturbed = train(JobFolder(tmp_path), spec, batches)
    assert all(torch.equal(undisturbed[name], weight) for name, weight in last_weights(folder).items())


def test_full_weights_are_a_model_that_loads_alone_and_that_the_sampler_follows(spec, tmp_path):
    sampler, adapted, full = TransformersSampler(spec.model), JobFolder(tmp_path / "a"), JobFolder(tmp_path / "f")
    first = batch_from(sampler, 0)
    train(adapted, spec, [first])
    sampler.load(adapted.weights(1))
    batches, options = [batch_from(sampler, 50)], {"weights": "full", "adapter": str(adapted.weights(1))}
    train(full, spec, batches, **options)
    sampler.load(full.weights(1))
    batches.append(batch_from(sampler, 50))
    assert batches[1] != batches[0] and batches[1] == batch_from(TransformersSampler(str(full.weights(1))), 50)
    train(full, spec, batches, **options)
    assert max(full.metrics(step)["kl"] for step in (1, 2)) < 1e-6
    sampler.load(None)
    assert batch_from(sampler, 0) == first


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_in_bfloat16_the_job_keeps_32_bits_of_what_it_trains(spec, tmp_path, monkeypatch, weights):
    monkeypatch.setenv("FLYWHEEL_DTYPE", "bfloat16")
    folder = JobFolder(tmp_path)
    tensors = train(folder, spec, [batch_from(TransformersSampler(spec.model), 0)], weights=weights)
    assert {tensor.dtype for tensor in tensors.values()} == {torch.float32}
    assert folder.metrics(1)["kl"] < 0.01 and folder.metrics(1)["gradient_norm"] > 0


def test_between_checkpoints_only_bfloat16_is_written_and_a_resumed_job_takes_those_steps_again(
    spec, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("FLYWHEEL_DTYPE", "bfloat16")
    batches = [batch_from(TransformersSampler(spec.model), seed) for seed in range(4)]
    options = {"weights": "full", "checkpoint_steps": 2, "max_staleness": 3}
    undisturbed = train(JobFolder(tmp_path / "undisturbed"), spec, batches, **options)
    stopped = write_job(tmp_path / "stopped", spec, batches, **options)
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(stopped, "batch", lambda step: batches[:3][step - 1])
        run_job(stopped)
    assert [state.name for state in (stopped.path / "states").iterdir()] == ["2"]
    assert {weight.dtype for weight in last_weights(stopped).values()} == {torch.bfloat16}
    assert not list(stopped.path.glob("weights/*/*.pt"))
    resumed = train(stopped, spec, batches, **options)
    assert re.findall(r"step (\d) was taken again", capsys.readouterr().out) == ["3"] and stopped.last_state() == 3
    assert all(torch.equal(resumed[name], weight) for name, weight in undisturbed.items())


def test_full_weights_are_only_mapped_until_a_rank_takes_its_shard(spec, small_model):
    model = load_trainable(replace(spec, model=small_model, weights="full"))
    mapped = [
        range(*(int(end, 16) for end in region.addr.split("-")))
        for region in psutil.Process().memory_maps(grouped=False)
        if region.path.startswith(small_model)
    ]
    assert all(any(weight.data_ptr() in span for span in mapped) for weight in model.parameters())


@pytest.mark.parametrize("architecture", ["qwen3.5", "qwen3-moe", "qwen2-moe"])
def test_the_sampler_follows_an_adapter_of_other_architectures(spec, tmp_path, architecture):
    spec = replace(spec, model=write_architecture(architecture, tmp_path / "model"), learning_rate=0.02)
    sampler, folder = TransformersSampler(spec.model), JobFolder(tmp_path / "job")
    batches = [batch_from(sampler, 0)]
    train(folder, spec, batches)
    sampler.load(folder.weights(1))
    batches.append(batch_from(sampler, 0))
    adapter = train(folder, spec, batches)
    assert all(tensor.ndim == 2 and "experts" not in name and "visual" not in name for name, tensor in adapter.items())
    assert folder.metrics(2)["kl"] < 1e-6 < 0.01 < score_trial(Learner(spec), batches[1])["kl"]
