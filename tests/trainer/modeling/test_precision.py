"""Low precision: the trainer rounds as torchao does, and agrees with a sampler that loads converted weights."""

import dataclasses
import json
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.schema import Settings
from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.qat import round_attention, round_weights, to_fp8
from swe_flywheel.trainer.modeling.quantize import rounders
from swe_flywheel.trainer.sampling import capabilities as support
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from tests.helpers import flywheel
from tests.repositories import write
from tests.trainer.tiny import PROMPT, batch_from, run

pytestmark = pytest.mark.slow
URL = "http://127.0.0.1:1/v1"
PRECISIONS = pytest.mark.parametrize("precision", ["fp8", "nvfp4"])


@PRECISIONS
def test_the_rounding_is_that_of_torchaos_own_conversion_bit_for_bit(spec, precision):
    from torchao.prototype.mx_formats import NVFP4WeightOnlyConfig
    from torchao.quantization import Float8WeightOnlyConfig, quantize_

    ours, theirs = (load_model(spec.model, dtype=torch.bfloat16) for _ in range(2))
    round_weights(ours, precision, trainable=False)
    for mine, layer in zip(ours.model.layers, theirs.model.layers, strict=True):
        for part, names in {"self_attn": ["q_proj", "k_proj", "v_proj"], "mlp": ["gate_proj", "up_proj"]}.items():
            fused = torch.nn.Sequential(torch.nn.Linear(32, 32 * len(names), bias=False, dtype=torch.bfloat16))
            fused[0].weight.data = original = torch.cat([layer.get_parameter(f"{part}.{one}.weight") for one in names])
            quantize_(fused, Float8WeightOnlyConfig() if precision == "fp8" else NVFP4WeightOnlyConfig())
            rounded = torch.cat([mine.get_parameter(f"{part}.{one}.weight") for one in names])
            assert torch.equal(rounded, fused[0].weight.dequantize()) and not torch.equal(rounded, original)


@PRECISIONS
@pytest.mark.parametrize("weights", ["lora", "full"])
def test_training_agrees_with_converted_weights_only_if_it_is_aware_of_them(spec, tmp_path, precision, weights):
    sampler, folder = TransformersSampler(spec.model, ServingSettings(precision=precision)), JobFolder(tmp_path)
    run(folder, spec, batches := [batch_from(sampler, 0)], weights=weights, precision=precision)
    unaware = Learner(dataclasses.replace(spec, weights=weights), folder.weights(1))
    sampler.load(folder.weights(1))
    batches.append(batch_from(sampler, 0))
    run(folder, spec, batches, weights=weights, precision=precision)
    assert batches[0] != batches[1]
    assert 10 * max(folder.metrics(step)["kl"] for step in (1, 2)) < unaware.score_trial(batches[1])["kl"]


@PRECISIONS
def test_a_layer_of_zeros_stays_zeros(spec, precision):
    model = load_model(spec.model)
    model.model.layers[0].mlp.down_proj.weight.data.zero_()
    assert not rounders(model, precision)["model.layers.0.mlp.down_proj"]().value.any()


def test_rounded_attention_changes_the_logits_a_little_and_keeps_a_gradient(spec):
    def logits(scores, tokens=PROMPT):
        model = load_model(spec.model)
        if scores is not None:
            round_attention(model, scores)
        (found := model(torch.tensor([tokens])).logits[0]).sum().backward()
        assert model.model.layers[0].self_attn.k_proj.weight.grad.any()
        return found.detach()

    plain, cache, whole = map(logits, (None, False, True))
    assert all(
        1e-3 < (one - other).abs().max() < 0.5 for one, other in ((plain, cache), (cache, whole), (plain, whole))
    )
    assert torch.allclose(logits(True, [*PROMPT, 3])[:-1], whole, atol=1e-5)


@given(st.floats(allow_nan=False, allow_infinity=False, width=32))
def test_a_truncating_cache_holds_the_next_fp8_value_toward_zero(value):
    every = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    held = to_fp8(torch.tensor([value]), truncates=True).item()
    assert abs(held) == every[every <= abs(value)].max() and held * value >= 0


@pytest.mark.parametrize(
    ("capability", "url", "asked", "truncates"),
    [
        (0, None, None, True),
        (9, None, None, False),
        (0, URL, None, False),
        (0, URL, True, True),
        (0, None, False, False),
    ],
)
def test_the_trainer_truncates_for_our_own_server_on_a_cpu_or_when_told(monkeypatch, capability, url, asked, truncates):
    monkeypatch.setattr(support, "this_machine", lambda: support.Machine(capability, True, True))
    settings = Settings(sampler={"url": url}, serving={"kv_cache": "fp8", "fp8_truncates": asked})
    assert support.cache_truncates(settings) is truncates


def test_each_way_to_simulate_the_cache_names_another_job():
    ways = [{"fp8_attention": one, "fp8_truncates": other} for one, other in product([None, False, True], repeat=2)]
    assert len({ServingSettings(kv_cache="fp8", **way).simulated for way in ways}) == len(ways)
    assert ServingSettings(kv_cache="fp8").simulated == ("kv_cache fp8",)
    for unused in ({}, {"kv_cache": "fp8", "qat": False}):
        assert {ServingSettings(**unused, **way).simulated for way in ways} == {()}


def test_an_export_holds_packed_weights_and_a_bad_request_writes_nothing(spec, tmp_path):
    ours, out = Flywheel(tmp_path / "home"), tmp_path / "out"
    for model, precision, said in [
        (spec.model, None, "--precision"),
        (spec.model, "int3", "fp8, nvfp4"),
        (str(tmp_path), "fp8", "cannot convert"),
    ]:
        with pytest.raises(InputError, match=said):
            ours.checkpoints_export(model, out, precision=precision)
    assert not list(tmp_path.glob("out*")) and ours.checkpoints_export(spec.model, out, precision="NVFP4")["bytes"]
    packed = load_file(out / "model.safetensors")["model.layers.0.mlp.up_proj.weight_packed"]
    assert (packed.dtype, packed.shape) == (torch.uint8, (32, 16))
    assert json.loads((out / "config.json").read_text())["quantization_config"]["ignore"] == ["lm_head"]
    with pytest.raises(InputError, match="not an empty folder"):
        ours.checkpoints_export(spec.model, out, precision="fp8")


def test_a_job_runs_with_a_draft_and_rounded_weights(small_model, home, tmp_path, on_server):
    settings = f"""
        model = {{name = "{small_model}", context_tokens = 512}}
        serving = {{speculation = "draft", draft_groups = 2, draft_tokens = 2, precision = "nvfp4"}}
        training = {{groups = 1, samples = 2, warm_start_examples = 0, calibration_tasks = 0, audit_every = 0}}
    """
    trained, said = flywheel(
        "train", "--steps", 2, "--as-is", "--home", home.path, cwd=write(tmp_path, {"flywheel.toml": settings})
    )
    assert trained["first_draft"]["epochs"] > 1 and "Failed to load" not in said
    assert all(one["kl"] < 0.01 and one["accepted_length"] >= 1 and one["draft_loss"] > 0 for one in trained["steps"])
    exported = Flywheel(home.path, config=tmp_path / "flywheel.toml").checkpoints_export(
        trained["checkpoint"], tmp_path / "out"
    )
    assert {"adapter", "draft"} < exported.keys()
