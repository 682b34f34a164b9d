"""Reading a model's sizes from its configuration, without fetching or loading its weights."""

import torch
import transformers

from swe_flywheel.trainer.memory import ModelShape
from swe_flywheel.trainer.modeling.internals.transformers_internals import decoder_layers


def read_shape(name: str) -> ModelShape:
    """Return the shape of the model in a folder or on the hub. Every layer is taken to cache keys and values."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(name))
    config = model.config.get_text_config()
    layers = config.num_hidden_layers
    weights = [weight for layer in decoder_layers(model) for weight in layer.parameters()]
    matrices = [weight for weight in weights if weight.ndim == 2]
    experts = [weight for weight in weights if weight.ndim == 3]
    outputs = sum(map(len, matrices)) + getattr(config, "num_experts_per_tok", 0) * sum(w.shape[1] for w in experts)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    kv_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return ModelShape(
        parameters=model.num_parameters(),
        layers=layers,
        hidden=config.hidden_size,
        vocabulary=config.vocab_size,
        layer_outputs=outputs // layers,
        adapter_parameters=sum(sum(w.shape) for w in matrices) + sum(len(w) * sum(w.shape[1:]) for w in experts),
        cached=2 * layers * kv_heads * head_size,
    )
