"""If one of these fails after an upgrade, transformers has moved a private name that we use."""

import pytest
import torch

from swe_flywheel.trainer.modeling.draft_model import draft_config
from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    append_cache,
    attention_name,
    decoder_layers,
    default_attention,
    enable_activation_checkpointing,
    has_sliding_window,
    keep_cached_tokens,
    qwen3_keys_and_values,
    qwen3_layers,
    qwen3_norm,
    qwen3_rotary_embedding,
    repeat_kv_heads,
    replace_attention,
)

pytestmark = pytest.mark.slow


def forward(model, tokens, **options):
    return model(torch.tensor([tokens]), **options)


def test_attention_can_be_replaced_and_gets_the_documented_shapes(model):
    shapes = []

    def attend(module, query, key, *arguments, **options):
        shapes.append((query.shape, key.shape, repeat_kv_heads(key, 4).shape))
        return default_attention(module, query, key, *arguments, **options)

    expected = forward(model, [1, 2, 3]).logits
    assert attention_name(model) == "sdpa" and replace_attention(model, "recording", attend)
    assert torch.equal(forward(model, [1, 2, 3]).logits, expected)
    assert shapes == [((1, 4, 3, 8), (1, 2, 3, 8), (1, 4, 3, 8))] * 2


def test_the_decoder_layers_are_found(model):
    assert decoder_layers(model) == list(model.model.layers)


def test_activations_are_recomputed_in_evaluation_mode(model):
    training_flags = []
    model.model.layers[0].self_attn.register_forward_pre_hook(lambda module, _: training_flags.append(module.training))
    enable_activation_checkpointing(model)
    forward(model, [1, 2, 3], use_cache=False).logits.sum().backward()
    assert training_flags == [False, False]


@torch.no_grad()
def test_caches_can_be_joined_and_pruned(model):
    cache = forward(model, [4, 5], use_cache=True).cache
    append_cache(cache, forward(model, [1, 2, 3], use_cache=True).cache)
    assert cache.get_seq_length() == 5 and not has_sliding_window(cache)
    keep_cached_tokens(cache, torch.tensor([2, 3, 4]))
    expected = forward(model, [1, 2, 3, 9]).logits[0, -1]
    assert torch.allclose(forward(model, [9], cache=cache).logits[0, -1], expected, atol=1e-5)


def test_qwen3s_parts_can_be_built_and_called_one_by_one(model):
    config = draft_config(model.config, 3)
    states = qwen3_norm(config)(torch.randn(5, 32))
    rotation = qwen3_rotary_embedding(config)(states, torch.arange(5)[None])
    (layer,) = qwen3_layers(config)
    assert qwen3_keys_and_values(layer, states, rotation).shape == (5, 2, 2, 8)
