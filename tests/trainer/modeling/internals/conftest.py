import pytest


@pytest.fixture
def model():
    """A tiny Llama with random weights and grouped-query attention."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=12, num_key_value_heads=2, **sizes)).eval()
