import pytest
import torch
import transformers

from swe_flywheel.trainer.modeling import logprobs
from swe_flywheel.trainer.modeling.logprobs import forward_pack, packing_limit
from swe_flywheel.trainer.modeling.pack_attention import attend_by_segment
from swe_flywheel.trainer.modeling.packing import pack_groups
from tests.trainer.tiny import TEMPERATURE, logprobs_of

pytestmark = pytest.mark.slow


@pytest.fixture
def windowed():
    sizes = {"vocab_size": 12, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
    return transformers.MistralForCausalLM(transformers.MistralConfig(sliding_window=32, **sizes, **heads)).eval()


def test_a_sliding_window_bounds_a_pack(windowed):
    assert packing_limit(windowed, 1024) == 32


def test_a_model_that_ignores_the_mask_is_not_packed(windowed):
    def drop_mask(_, arguments, options):
        return arguments, options | {"attention_mask": torch.ones(1, 7)}

    windowed.register_forward_pre_hook(drop_mask, with_kwargs=True)
    assert packing_limit(windowed, 1024) == 0


def test_a_model_that_drops_the_segments_is_not_packed(windowed):
    attend_by_segment(windowed)
    assert packing_limit(windowed, 1024) == 32
    windowed.register_forward_pre_hook(lambda _, given, options: (given, options | {"pack": None}), with_kwargs=True)
    assert packing_limit(windowed, 1024) == 0


SIZES = {"vocab_size": 12, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3, "pad_token_id": 0}
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 18},
    "cohere": {"logit_scale": 3.0},
    "granite": {"logits_scaling": 0.25},
    "gemma3_text": {"final_logit_softcapping": 1.0},
    "llama4_text": {"attention_chunk_size": 18, "intermediate_size_mlp": 16, "num_local_experts": 2},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 8},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
}
LONG_PROMPT = [5, 6, 7, 8, 9, 10, 11, 1, 2, 3, 4, 5]
REPLIES = [[3, 4, 5, 6, 7], [2], [9, 8], [1, 1], [4, 3] * 8]


@pytest.mark.parametrize("by_segment", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_pack_has_the_scores_and_gradient_of_its_sequences_in_the_models_own_pass(
    architecture, by_segment, monkeypatch
):
    monkeypatch.setattr(logprobs, "LOGIT_ROWS", 4)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **SIZES, **HEADS, **ARCHITECTURES[architecture])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    groups = [
        {"prompt": prompt, "samples": [{"tokens": reply} for reply in REPLIES]} for prompt in (LONG_PROMPT, [7, 1])
    ]
    expected = torch.cat([logprobs_of(model, group["prompt"], reply) for group in groups for reply in REPLIES])
    if by_segment:
        attend_by_segment(model)
    packs = list(pack_groups(groups, packing_limit(model, 1024)))
    actual = torch.cat([forward_pack(model, pack).scores(TEMPERATURE).logprobs for pack in packs])
    assert len(packs[0].samples) > 3 and torch.allclose(actual, expected, atol=1e-4)
    gradients = (torch.autograd.grad(scores.sum(), model.parameters()) for scores in (actual, expected))
    assert all(torch.allclose(*pair, atol=2e-3, rtol=1e-3) for pair in zip(*gradients, strict=True))


def test_the_window_of_a_model_that_also_sees_images_bounds_a_pack():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=SIZES | HEADS | {"sliding_window": 16}, vision_config=vision)
    assert packing_limit(transformers.AutoModelForCausalLM.from_config(config).eval(), 1024) == 16


def test_logits_are_made_a_few_rows_at_a_time_and_not_kept(windowed, monkeypatch):
    monkeypatch.setattr(logprobs, "LOGIT_ROWS", 4)
    rows, widths = [], []
    windowed.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[1]))
    (pack,) = pack_groups([{"prompt": [1], "samples": [{"tokens": [3] * 20}]}], 0)
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: widths.append(kept.shape) or kept, lambda kept: kept):
        forward_pack(windowed, pack).scores(1.0).logprobs.sum().backward()
    assert max(rows) == 4 and widths and not any(shape[-2:] == (4, 12) for shape in widths)
