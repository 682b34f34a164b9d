"""Our uses of transformers' private attributes, its attention registries, its cache's layout and its Qwen3 layers."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.integrations import sdpa_attention
from transformers.masking_utils import sdpa_mask
from transformers.models.qwen3 import modeling_qwen3

AttentionFunction = Callable[..., tuple[torch.Tensor, Any]]
"""Called as `attend(module, query, key, value, mask, **options)`, with the shapes of `default_attention`."""
Rotation = tuple[torch.Tensor, torch.Tensor]
"""The cosines and sines of rotary position embeddings, each [1, tokens, head_dim]."""
OutputHead = Callable[[torch.Tensor], torch.Tensor]
"""Turns last hidden states of [rows, hidden] into logits of [rows, vocab]."""


def run_decoder(model: Any, **inputs: Any) -> tuple[Any, OutputHead]:
    """Run a language model, with or without an adapter, but for its output head. Return the result, and that head.

    Some models scale or cap their logits, each in its own way. So the head is the model's own forward pass, with a
    decoder that only hands back the states.
    """
    models = [part for part in model.modules() if isinstance(part, transformers.PreTrainedModel)]
    language_model = models[0]
    decoder = language_model.get_decoder()
    if decoder is language_model:  # As Llama 4 has it.
        decoder = models[1]
    outputs = []
    with decoder.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        model(**inputs, logits_to_keep=1)
    output = outputs.pop()
    output_type = type(output)
    any_token = inputs["input_ids"][:, :1]

    def head(states: torch.Tensor) -> torch.Tensor:
        decoder.forward = lambda *_, **__: output_type(last_hidden_state=states[None])
        try:
            logits: torch.Tensor = language_model.forward(input_ids=any_token, use_cache=False).logits[0]
        finally:
            del decoder.forward
        return logits

    return output, head


def attention_name(model: Any) -> str:
    """Return the name under which a model's attention is registered. "sdpa" is `default_attention`."""
    return str(model.config._attn_implementation)


def attention_of(model: Any) -> AttentionFunction:
    """Return the function that a model attends with, which must be a registered one."""
    attend: AttentionFunction = transformers.AttentionInterface()[attention_name(model)]
    return attend


def replace_attention(model: Any, name: str, attend: AttentionFunction) -> bool:
    """Register `attend` under `name`, and make the model use it. Return False if the model does not allow that."""
    transformers.AttentionInterface.register(name, attend)
    transformers.AttentionMaskInterface.register(name, sdpa_mask)
    model.set_attn_implementation(name)
    return attention_name(model) == name


def default_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *arguments: Any, **options: Any
) -> tuple[torch.Tensor, Any]:
    """Run transformers' own SDPA attention.

    `query` is [batch, heads, queries, head_dim], and `key` and `value` are [batch, kv_heads, keys, head_dim]. The
    next argument is the mask: None for a causal one, or booleans of [batch, 1, queries, keys]. The result is
    [batch, queries, heads, head_dim], paired with None.
    """
    output: tuple[torch.Tensor, Any] = sdpa_attention.sdpa_attention_forward(
        module, query, key, value, *arguments, **options
    )
    return output


def repeat_kv_heads(states: torch.Tensor, heads: int) -> torch.Tensor:
    """Repeat keys or values of [batch, kv_heads, keys, head_dim] so that there are `heads` of them."""
    repeated: torch.Tensor = sdpa_attention.repeat_kv(states, heads // states.shape[1])
    return repeated


def decoder_layers(model: Any) -> list[torch.nn.Module]:
    """Return the blocks that the model says must each stay whole on one device."""
    class_names = model._no_split_modules or ()
    return [module for module in model.modules() if type(module).__name__ in class_names]


def compile_layers(model: Any) -> None:
    """Compile the parts of each decoder layer, for sequences of any length.

    The layers share their code, so it is compiled once. Checkpointing and FSDP wrap a whole layer, and stay outside.
    What cannot be compiled, as on a machine with no C compiler, runs as it is, with a warning.
    """
    torch._dynamo.config.suppress_errors = True
    for layer in decoder_layers(model):
        for part in layer.children():
            part.compile(dynamic=True)


def enable_activation_checkpointing(model: Any) -> None:
    """Recompute activations in the backward pass, while the model stays in evaluation mode.

    A layer recomputes only if it is in training mode. So that flag is set on the layer alone, and not on its parts,
    where it would turn dropout on.
    """
    model.activation_checkpointing_enable({"use_reentrant": False})
    for module in model.modules():
        if isinstance(module, transformers.GradientCheckpointingLayer):
            module.training = True


def append_cache(cache: Any, other: Any) -> None:
    """Append the keys and values of the KV cache `other` to those of `cache`."""
    for index, layer in enumerate(other.layers):
        if layer.is_initialized:
            cache.update(layer.keys, layer.values, index)


def has_sliding_window(cache: Any) -> bool:
    """Return whether any layer of a KV cache drops its oldest tokens."""
    return any(cache.is_sliding)


def keep_cached_tokens(cache: Any, kept: torch.Tensor) -> None:
    """Drop all tokens from a KV cache except those at the indices `kept`, which is [tokens]."""
    for layer in cache.layers:
        if layer.is_initialized:
            layer.keys = layer.keys[:, :, kept]
            layer.values = layer.values[:, :, kept]


def qwen3_norm(config: Any) -> Any:
    """Make Qwen3's RMS norm over the hidden size."""
    return modeling_qwen3.Qwen3RMSNorm(config.hidden_size, config.rms_norm_eps)


def qwen3_layers(config: Any) -> Any:
    """Make a `ModuleList` of Qwen3's decoder layers, with SDPA attention."""
    config._attn_implementation = "sdpa"
    layers = [modeling_qwen3.Qwen3DecoderLayer(config, index) for index in range(config.num_hidden_layers)]
    return torch.nn.ModuleList(layers)


def qwen3_rotary_embedding(config: Any) -> Any:
    """Make the module that turns hidden states and positions of [1, tokens] into a `Rotation`."""
    return modeling_qwen3.Qwen3RotaryEmbedding(config)


def qwen3_keys_and_values(layer: Any, states: torch.Tensor, rotation: Rotation) -> torch.Tensor:
    """Project states of [tokens, hidden] as a layer's attention would. Return [tokens, 2, kv_heads, head_dim]."""
    attention = layer.self_attn
    shape = len(states), -1, attention.head_dim
    keys = attention.k_norm(attention.k_proj(states).view(shape))[None]
    keys, _ = modeling_qwen3.apply_rotary_pos_emb(keys, keys, *rotation, unsqueeze_dim=2)
    values = attention.v_proj(states).view(shape)
    return torch.stack([keys[0].to(values.dtype), values], dim=1)
