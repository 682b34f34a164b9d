"""The sampler and the job, on a tiny model with random weights."""

import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

from swe_flywheel.trainer.job.losses import policy_loss
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.modeling import loading as models
from swe_flywheel.trainer.modeling.logprobs import token_logprobs
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler, _adapt
from swe_flywheel.trainer.sampling.protocol import Request
from tests.trainer.tiny import PROMPT, TEMPERATURE, batch_from, run, sample

pytestmark = pytest.mark.slow


def test_samples_follow_the_models_distribution_and_their_own_seeds(spec):
    sampler = TransformersSampler(spec.model)
    drawn = sample(sampler, range(2000), 1)
    logits = models.load_model(spec.model)(torch.tensor([PROMPT])).logits[0, -1]
    shares = torch.bincount(torch.tensor([one.tokens[0] for one in drawn]), minlength=12) / len(drawn)
    assert (shares - torch.softmax(logits / TEMPERATURE, 0)).abs().max() < 0.04
    requests = [Request(PROMPT, [1, 2, 3, 4], 8), Request([9], [5, 6], 3)]
    for request, group in zip(requests, sampler.sample(requests, TEMPERATURE), strict=True):
        for seed, batched in zip(request.seeds, group, strict=True):
            (alone,) = sample(sampler, [seed], request.budget, request.prompt)
            assert batched.tokens == alone.tokens and batched.logprobs == pytest.approx(alone.logprobs, abs=1e-4)
            assert 2 not in batched.tokens[:-1] and len(batched.tokens) <= request.budget


@pytest.mark.parametrize("window", [None, 4, 48])
def test_the_sampler_reports_what_the_model_gives_each_sample_alone(spec, tmp_path, window):
    """With a window of 4 the samples are rows of a batch, and otherwise branches of one sequence."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MistralConfig(
        vocab_size=12, num_hidden_layers=2, sliding_window=window, initializer_range=0.3, **sizes
    )
    shutil.copytree(spec.model, tmp_path / "model")
    (model := transformers.MistralForCausalLM(config).eval()).save_pretrained(tmp_path / "model")
    requests = [Request(PROMPT, [1, 2, 3], 6), Request([9], [5, 6], 3), Request([7, 8, 9, 4, 5, 6], [7, 8], 6)] * 2
    groups = TransformersSampler(str(tmp_path / "model")).sample(requests, TEMPERATURE)
    for request, one in ((request, one) for request, group in zip(requests, groups, strict=True) for one in group):
        (alone,) = token_logprobs(model, request.prompt, torch.tensor([one.tokens]), TEMPERATURE)
        assert one.logprobs == pytest.approx(alone.tolist(), abs=1e-4)


def test_training_learns_and_the_sampler_follows_it_with_no_gap(spec, tmp_path):
    sampler, folder, batches = TransformersSampler(spec.model), JobFolder(tmp_path), []
    for step in range(1, 9):
        batches.append(batch_from(sampler, 100 * step))
        run(folder, spec, batches)
        sampler.load(folder.weights(step))
        assert folder.metrics(step)["kl"] < 1e-6
    first, last = (
        sum(one["advantage"] > 0 for one in batch["groups"][0]["samples"]) for batch in (batches[0], batches[-1])
    )
    assert first < 26 and last >= 30
    sampler.load(None)
    assert batch_from(sampler, 100) == batches[0]
    undisturbed = run(JobFolder(tmp_path / "again"), spec, batches)
    resumed = load_file(folder.weights(8) / "adapter_model.safetensors")
    assert all(torch.equal(undisturbed[name], resumed[name]) for name in resumed)


def test_full_weights_are_a_model_that_loads_alone_and_that_the_sampler_follows(spec, tmp_path):
    sampler, adapted, full = TransformersSampler(spec.model), JobFolder(tmp_path / "a"), JobFolder(tmp_path / "f")
    run(adapted, spec, [first := batch_from(sampler, 0)])
    sampler.load(adapted.weights(1))
    batches, options = [batch_from(sampler, 50)], {"weights": "full", "adapter": str(adapted.weights(1))}
    run(full, spec, batches, **options)
    sampler.load(full.weights(1))
    batches.append(batch_from(sampler, 50))
    assert batches[1] != batches[0] and batches[1] == batch_from(TransformersSampler(str(full.weights(1))), 50)
    run(full, spec, batches, **options)
    assert max(full.metrics(step)["kl"] for step in (1, 2)) < 1e-6
    sampler.load(None)
    assert batch_from(sampler, 0) == first


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_in_bfloat16_the_job_keeps_32_bits_of_what_it_trains(spec, tmp_path, monkeypatch, weights):
    monkeypatch.setenv("FLYWHEEL_DTYPE", "bfloat16")
    trained = run(
        folder := JobFolder(tmp_path), spec, [batch_from(TransformersSampler(spec.model), 0)], weights=weights
    )
    assert {one.dtype for one in trained.values()} == {torch.float32}
    assert folder.metrics(1)["kl"] < 0.01 and folder.metrics(1)["gradient_norm"] > 0


def test_the_importance_ratio_is_bounded_and_padding_is_ignored():
    logprobs = torch.tensor([[-1.0, -1.0, -50.0]], requires_grad=True)
    sampled, mask = torch.tensor([[-9.0, -0.5, 0.0]]), torch.tensor([[True, True, False]])
    policy_loss(logprobs, sampled, torch.tensor([1.0]), mask, max_ratio=2).value.backward()
    assert logprobs.grad.tolist() == [pytest.approx([-2, -0.60653, 0], abs=1e-4)]


def test_half_written_weights_are_not_resumed_from(tmp_path):
    folder = JobFolder(tmp_path)
    folder.weights(1).mkdir(parents=True)
    folder.publish(1, {})
    folder.weights(2).mkdir()
    assert folder.finished_steps() == 1


def test_weights_stay_for_as_long_as_the_sampler_may_lag(tmp_path):
    folder = JobFolder(tmp_path)
    for step in range(1, 5):
        folder.weights(step).mkdir(parents=True)
        folder.publish(step, {}, earlier_kept=1)
    assert sorted(path.name for path in tmp_path.glob("weights/*")) == ["3", "4"]


def test_in_bfloat16_a_small_update_is_not_rounded_away():
    layer = torch.nn.Linear(256, 1, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.weight.copy_(torch.tensor([1.0, -1.0]).repeat(128))
    undo = _adapt(layer, torch.ones(1, 256), torch.tensor([[1e-3]]))
    assert float(layer(torch.ones(256, dtype=torch.bfloat16))) == pytest.approx(0.256, abs=0.01)
    undo()
    assert float(layer(torch.ones(256, dtype=torch.bfloat16))) == 0
