import pytest
import torch
import transformers

from swe_flywheel.trainer.modeling.gqa_attention import use_folded_attention
from swe_flywheel.trainer.modeling.internals.transformers_internals import attention_name
from swe_flywheel.trainer.sampling.local.kv_layouts import TreeDecoder

pytestmark = pytest.mark.slow


def test_heads_that_share_keys_give_the_same_logits_when_folded():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=12, num_key_value_heads=2, **sizes))

    def logits():
        decoder = TreeDecoder(model.eval())
        decoder.begin([[5, 6, 7, 8], [3, 4]])
        return decoder.advance([0, 0, 1], [[5], [6, 7], [8]])

    plain = logits()
    use_folded_attention(model)
    assert attention_name(model) != "sdpa" and torch.allclose(plain, logits(), atol=1e-6)
