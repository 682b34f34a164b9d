"""The local sampler, on a tiny model with random weights."""

import shutil

import pytest
import torch
import transformers

from swe_flywheel.trainer.modeling.internals.peft_internals import LoraUpdate
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler, apply_lora
from swe_flywheel.trainer.sampling.protocol import Request
from tests.trainer.tiny import END, PROMPT, TEMPERATURE, logprobs_of, sample

pytestmark = pytest.mark.slow


def test_samples_follow_the_models_distribution(spec):
    replies = sample(TransformersSampler(spec.model), range(2000), 1)
    logits = load_model(spec.model)(torch.tensor([PROMPT])).logits[0, -1]
    shares = torch.bincount(torch.tensor([reply.tokens[0] for reply in replies]), minlength=12) / len(replies)
    assert (shares - torch.softmax(logits / TEMPERATURE, 0)).abs().max() < 0.04


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(spec):
    sampler = TransformersSampler(spec.model)
    requests = [Request(PROMPT, [1, 2, 3, 4], 8), Request([9], [5, 6], 3)]
    for request, group in zip(requests, sampler.sample(requests, TEMPERATURE), strict=True):
        for seed, batched in zip(request.seeds, group, strict=True):
            (alone,) = sample(sampler, [seed], request.budget, request.prompt)
            assert batched.tokens == alone.tokens and batched.logprobs == pytest.approx(alone.logprobs, abs=1e-4)
            assert END not in batched.tokens[:-1] and len(batched.tokens) <= request.budget


@pytest.mark.parametrize("window", [None, 4, 48])
def test_it_reports_the_log_probabilities_that_the_model_gives_each_sample_alone(spec, tmp_path, window):
    """With a window of 4 the samples are padded rows, and otherwise a tree."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MistralConfig(
        vocab_size=12, num_hidden_layers=2, sliding_window=window, initializer_range=0.3, **sizes
    )
    model = transformers.MistralForCausalLM(config).eval()
    folder = shutil.copytree(spec.model, tmp_path / "model")
    model.save_pretrained(folder)
    requests = [Request(PROMPT, [1, 2, 3], 6), Request([9], [5, 6], 3), Request([7, 8, 9, 4, 5, 6], [7, 8], 6)] * 2
    for request, group in zip(requests, TransformersSampler(str(folder)).sample(requests, TEMPERATURE), strict=True):
        for reply in group:
            assert reply.logprobs == pytest.approx(logprobs_of(model, request.prompt, reply.tokens).tolist(), abs=1e-4)


def test_in_bfloat16_a_small_update_is_not_rounded_away():
    layer = torch.nn.Linear(256, 1, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.weight.copy_(torch.tensor([1.0, -1.0]).repeat(128))
    remove = apply_lora(layer, LoraUpdate(torch.ones(1, 256), torch.tensor([[1e-3]])))
    assert float(layer(torch.ones(256, dtype=torch.bfloat16))) == pytest.approx(0.256, abs=0.01)
    remove()
    assert float(layer(torch.ones(256, dtype=torch.bfloat16))) == 0
