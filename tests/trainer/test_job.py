"""The sampler and the job, on a tiny model with random weights."""

import dataclasses

import pytest
import torch
import transformers
from safetensors.torch import load_file

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.jobs import launched
from swe_flywheel.infra.settings import ModelSettings
from swe_flywheel.trainer import job, models
from swe_flywheel.trainer.job_folder import JobFolder, JobSpec
from swe_flywheel.trainer.losses import policy_loss
from swe_flywheel.trainer.sampler import TransformersSampler, _adapt
from swe_flywheel.trainer.tokens import Request

pytestmark = pytest.mark.slow
PROMPT, TEMPERATURE = [5, 6, 7, 8], 0.6


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(models, "_has_fast_bfloat16", lambda device: False)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=12, initializer_range=0.2, eos_token_id=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(ModelSettings().name).save_pretrained(folder)
    return JobSpec("policy", str(folder), None, 1, 0.01, 4, TEMPERATURE, 2.0, 0)


def sample(sampler, seeds, budget, prompt=PROMPT):
    return next(sampler.sample([Request(prompt, list(seeds), budget)], TEMPERATURE))


def batch_from(sampler, seed):
    """Rewards the replies that start with an even token."""
    drawn = sample(sampler, range(seed, seed + 32), 6)
    samples = [{"tokens": one.tokens, "logprobs": one.logprobs, "advantage": 0.5 - one.tokens[0] % 2} for one in drawn]
    return {"groups": [{"prompt": PROMPT, "samples": samples}]}


def run(folder, spec, batches):
    folder.write_spec(dataclasses.replace(spec, steps=len(batches)))
    for step, batch in enumerate(batches, 1):
        folder.write_batch(step, batch)
    job.run(folder)
    return load_file(folder.weights(len(batches)) / "adapter_model.safetensors")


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


def test_the_gradient_is_the_recipes(spec):
    model, batch = job._trainable(spec, None), batch_from(TransformersSampler(spec.model), 0)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    samples, objective = batch["groups"][0]["samples"], 0
    for one in samples:
        logits = model(torch.tensor([PROMPT + one["tokens"]])).logits[0, len(PROMPT) - 1 : -1]
        logprobs = torch.log_softmax(logits / TEMPERATURE, -1)[range(len(logits)), one["tokens"]]
        objective -= one["advantage"] * logprobs.sum() / len(samples)
    job.accumulate(model, spec, batch)
    for weight, expected in zip(weights, torch.autograd.grad(objective, weights), strict=True):
        assert torch.allclose(weight.grad, expected, atol=1e-4)
    assert len({len(sample["tokens"]) for sample in samples}) > 1 and any(weight.grad.any() for weight in weights)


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


def test_a_job_that_dies_is_reported_with_its_last_words(tmp_path):
    with (
        pytest.raises(FlywheelError, match=r"status 1: .*No module named no_such_job"),
        launched("no_such_job", tmp_path) as wait,
    ):
        wait(lambda: False)


def test_in_bfloat16_a_small_update_is_not_rounded_away():
    layer = torch.nn.Linear(256, 1, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.weight.copy_(torch.tensor([1.0, -1.0]).repeat(128))
    undo = _adapt(layer, torch.ones(1, 256), torch.tensor([[1e-3]]))
    assert float(layer(torch.ones(256, dtype=torch.bfloat16))) == pytest.approx(0.256, abs=0.01)
    undo()
    assert float(layer(torch.ones(256, dtype=torch.bfloat16))) == 0
