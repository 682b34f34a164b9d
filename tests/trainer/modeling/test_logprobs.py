import pytest
import torch
import transformers

from swe_flywheel.trainer.modeling.logprobs import packing_limit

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
