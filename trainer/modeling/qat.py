"""Quantization-aware training: making the trainer round as a low-precision sampler does, so that the two agree.

Gradients pass through each rounding as if it were not there (the straight-through estimator).
"""

from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    AttentionFunction,
    default_attention,
    repeat_kv_heads,
    replace_attention,
)
from swe_flywheel.trainer.modeling.quantize import Quantizer, layer_quantizers

_FP8 = torch.finfo(torch.float8_e4m3fn)
_QUERIES_AT_ONCE = 256
_WEIGHT_SCALE = 256
"""FlashAttention 3 multiplies the attention weights by this before it rounds them, to use more of FP8's range."""


def round_weights(model: Any, precision: str, trainable: bool) -> None:
    """Make the model's linear layers compute with weights rounded to `precision`.

    Weights that are `trainable` stay exact and are rounded at each use. Those under an adapter are rounded once.
    """
    quantizers = layer_quantizers(model, precision)
    if trainable:
        for name, quantize in quantizers.items():
            layer = model.get_submodule(name)
            # The compiler would drop a cast to fewer bits and back.
            layer.forward = torch.compiler.disable(partial(_rounded_linear, layer, quantize))
        return
    # All are rounded before any is replaced, since neighbouring layers share a scale.
    rounded = {name: quantize().dequantized.to(model.dtype) for name, quantize in quantizers.items()}
    for name, weight in rounded.items():
        model.get_submodule(name).weight.data = weight


def round_attention(model: Any, scores: bool, truncates: bool = False) -> None:
    """Round keys and values as an FP8 KV cache does. With `scores`, also round the queries and attention weights."""
    name = "fp8_attention" if scores else "fp8_cache"
    if truncates:
        name += "_truncated"
    attend: AttentionFunction = _fp8_attention if scores else default_attention
    if not replace_attention(model, name, partial(_attend_with_fp8_cache, attend, truncates)):
        raise ValueError("this model's attention cannot be replaced, so an FP8 KV cache cannot be simulated")


def to_fp8(value: torch.Tensor, truncates: bool = False) -> torch.Tensor:
    """Round a tensor of any shape to the nearest FP8 value, or toward zero if `truncates`, keeping its dtype.

    The scale is 1, which is what vLLM uses for a model that gives none.
    """
    bounded = value.detach().clamp(_FP8.min, _FP8.max)
    rounded = bounded.to(torch.float8_e4m3fn)
    if truncates:
        # A code is a sign and a magnitude, so the previous code is the next value toward zero.
        overshot = rounded.to(value.dtype).abs() > bounded.abs()
        rounded = (rounded.view(torch.uint8) - overshot.to(torch.uint8)).view(torch.float8_e4m3fn)
    return _straight_through(value, rounded)


def _straight_through(value: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """Return the numbers of `rounded` with the gradient of `value`. Both have the same shape."""
    return rounded.to(value.dtype) + (value - value.detach())


def _rounded_linear(layer: torch.nn.Linear, quantize: Quantizer, inputs: torch.Tensor) -> torch.Tensor:
    """Apply a layer with its weight rounded: [..., inputs] to [..., outputs]."""
    return torch.nn.functional.linear(inputs, _straight_through(layer.weight, quantize().dequantized), layer.bias)


def _attend_with_fp8_cache(
    attend: AttentionFunction,
    truncates: bool,
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *arguments: Any,
    **options: Any,
) -> tuple[torch.Tensor, Any]:
    """Call `attend` with the keys and values rounded. Shapes are as in `default_attention`."""
    return attend(module, query, to_fp8(key, truncates), to_fp8(value, truncates), *arguments, **options)


def _fp8_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Attend with the queries and the attention weights rounded to FP8. Shapes are as in `default_attention`."""
    _batch, heads, queries, head_dim = query.shape
    key = repeat_kv_heads(key, heads)
    value = repeat_kv_heads(value, heads)
    if attention_mask is None:
        keys = key.shape[-2]
        attention_mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries)
    scaling = scaling or head_dim**-0.5
    # In 32 bits, all the scores of a long sequence would fill a GPU.
    chunks = zip(to_fp8(query).split(_QUERIES_AT_ONCE, -2), attention_mask.split(_QUERIES_AT_ONCE, -2), strict=True)
    outputs = [
        checkpoint(_attend_chunk, chunk, key, value, mask, scaling, use_reentrant=False) for chunk, mask in chunks
    ]
    return torch.cat(outputs, dim=-2).transpose(1, 2).contiguous(), None


def _attend_chunk(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, scaling: float
) -> torch.Tensor:
    """Attend from some of the queries, with the weights rounded before they are normalised.

    `query` and the result are [batch, heads, queries, head_dim], `key` and `value` are [batch, heads, keys, head_dim],
    and `mask` is booleans of [..., queries, keys].
    """
    scores = ((query @ key.mT).float() * scaling).masked_fill(~mask, -torch.inf)
    weights = (scores - scores.detach().amax(-1, keepdim=True)).exp() * _WEIGHT_SCALE
    return ((to_fp8(weights).to(value.dtype) @ value) / weights.sum(-1, keepdim=True)).to(query.dtype)
