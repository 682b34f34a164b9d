"""Low precision: the trainer rounds as torchao does, and agrees with a sampler that loads converted weights."""

import dataclasses
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.trial import score_trial
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.qat import round_attention, round_weights, to_fp8
from swe_flywheel.trainer.modeling.quantize import layer_quantizers
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from tests.trainer.tiny import PROMPT, batch_from, train

pytestmark = pytest.mark.slow
PRECISIONS = pytest.mark.parametrize("precision", ["fp8", "nvfp4"])
FUSED = [["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], ["mlp.gate_proj", "mlp.up_proj"]]


@PRECISIONS
def test_the_rounding_is_that_of_torchaos_own_conversion_bit_for_bit(spec, precision):
    from torchao.prototype.mx_formats import NVFP4WeightOnlyConfig
    from torchao.quantization import Float8WeightOnlyConfig, quantize_

    def fused_weight(layer, names):
        return torch.cat([layer.get_parameter(f"{name}.weight") for name in names])

    rounded_model, exact_model = (load_model(spec.model, dtype=torch.bfloat16) for _ in range(2))
    round_weights(rounded_model, precision, trainable=False)
    for rounded_layer, exact_layer in zip(rounded_model.model.layers, exact_model.model.layers, strict=True):
        for names in FUSED:
            rounded, exact = fused_weight(rounded_layer, names), fused_weight(exact_layer, names)
            reference = torch.nn.Sequential(torch.nn.Linear(32, len(exact), bias=False, dtype=torch.bfloat16))
            reference[0].weight.data = exact
            quantize_(reference, Float8WeightOnlyConfig() if precision == "fp8" else NVFP4WeightOnlyConfig())
            assert torch.equal(rounded, reference[0].weight.dequantize()) and not torch.equal(rounded, exact)


@PRECISIONS
@pytest.mark.parametrize("weights", ["lora", "full"])
def test_training_agrees_with_converted_weights_only_if_it_is_aware_of_them(spec, tmp_path, precision, weights):
    sampler, folder = TransformersSampler(spec.model, precision=precision), JobFolder(tmp_path)
    batches = [batch_from(sampler, 0)]
    train(folder, spec, batches, weights=weights, precision=precision)
    unaware = Learner(dataclasses.replace(spec, weights=weights, adapter=str(folder.weights(1))))
    sampler.load(folder.weights(1))
    batches.append(batch_from(sampler, 0))
    train(folder, spec, batches, weights=weights, precision=precision)
    assert batches[0] != batches[1]
    assert 10 * max(folder.metrics(step)["kl"] for step in (1, 2)) < score_trial(unaware, batches[1])["kl"]


@PRECISIONS
def test_a_layer_of_zeros_stays_zeros(spec, precision):
    model = load_model(spec.model)
    model.model.layers[0].mlp.down_proj.weight.data.zero_()
    assert not layer_quantizers(model, precision)["model.layers.0.mlp.down_proj"]().dequantized.any()


def model_with_fp8(spec, scores):
    model = load_model(spec.model)
    round_attention(model, scores)
    return model


def logits_of(model, tokens=PROMPT):
    return model(torch.tensor([tokens])).logits[0]


def test_rounded_attention_changes_the_logits_a_little(spec):
    models = load_model(spec.model), model_with_fp8(spec, scores=False), model_with_fp8(spec, scores=True)
    for first, second in combinations(map(logits_of, models), 2):
        assert 1e-3 < (first - second).abs().max() < 0.5


@pytest.mark.parametrize("scores", [False, True])
def test_rounded_attention_keeps_a_gradient(spec, scores):
    model = model_with_fp8(spec, scores)
    logits_of(model).sum().backward()
    assert model.model.layers[0].self_attn.k_proj.weight.grad.any()


def test_rounded_attention_is_causal(spec):
    model = model_with_fp8(spec, scores=True)
    assert torch.allclose(logits_of(model, [*PROMPT, 3])[:-1], logits_of(model), atol=1e-5)


@given(st.floats(allow_nan=False, allow_infinity=False, width=32))
def test_a_truncating_cache_holds_the_next_fp8_value_toward_zero(value):
    magnitudes = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    rounded = to_fp8(torch.tensor([value]), truncates=True).item()
    assert abs(rounded) == magnitudes[magnitudes <= abs(value)].max() and rounded * value >= 0
