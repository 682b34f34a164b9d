"""Quantization-aware training: the trainer computes what a sampler of low precision does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from swe_flywheel.trainer.modeling.quantize import Rounded, rounders

_FP8 = torch.finfo(torch.float8_e4m3fn)
_QUERIES_AT_ONCE = 256
_SCORE_SCALE = 256
"""FlashAttention 3 multiplies the scores by this before it rounds them, to use FP8's range."""


def round_weights(model: Any, precision: str, trainable: bool) -> None:
    """Under an adapter they are rounded once. Trained ones are rounded at each use, and keep their gradient."""
    for name, rounder in (found := rounders(model, precision)).items():
        if trainable:
            model.get_submodule(name).forward = partial(_rounded_linear, model.get_submodule(name), rounder)
    # All are rounded before any is replaced, since neighbours share a scale.
    values = {name: rounder().value.to(model.dtype) for name, rounder in found.items() if not trainable}
    for name, value in values.items():
        model.get_submodule(name).weight.data = value


def round_attention(model: Any, scores: bool, truncates: bool = False) -> None:
    """Keys and values, as an FP8 cache holds them. With `scores`, also the queries and the attention weights."""
    name = f"fp8_{'attention' if scores else 'cache'}{'_truncated' if truncates else ''}"
    attend = _fp8_attention if scores else sdpa_attention_forward
    transformers.AttentionInterface.register(name, partial(_through_the_cache, attend, truncates))
    transformers.AttentionMaskInterface.register(name, sdpa_mask)
    model.set_attn_implementation(name)
    if model.config._attn_implementation != name:
        raise ValueError("this model's attention cannot be replaced, so an FP8 KV cache cannot be simulated")


def _straight_through(value: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    return rounded.to(value.dtype) + (value - value.detach())


def _rounded_linear(layer: torch.nn.Linear, rounder: Callable[[], Rounded], given: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(given, _straight_through(layer.weight, rounder().value), layer.bias)


def to_fp8(value: torch.Tensor, truncates: bool = False) -> torch.Tensor:
    """With a scale of 1, which vLLM uses for a model that names none. To the nearest value, or else toward zero."""
    bounded = value.detach().clamp(_FP8.min, _FP8.max)
    rounded = bounded.to(torch.float8_e4m3fn)
    if truncates:
        # Codes are a sign and a magnitude, so the one before is a step nearer to zero.
        overshot = rounded.to(value.dtype).abs() > bounded.abs()
        rounded = (rounded.view(torch.uint8) - overshot.to(torch.uint8)).view(torch.float8_e4m3fn)
    return _straight_through(value, rounded)


def _through_the_cache(
    attend: Callable[..., Any],
    truncates: bool,
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *rest: Any,
    **named: Any,
) -> Any:
    return attend(module, query, to_fp8(key, truncates), to_fp8(value, truncates), *rest, **named)


def _fp8_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    key, value = (repeat_kv(one, query.shape[1] // one.shape[1]) for one in (key, value))
    if attention_mask is None:
        rows, columns = query.shape[-2], key.shape[-2]
        attention_mask = torch.ones(rows, columns, dtype=torch.bool, device=query.device).tril(columns - rows)
    query, scaling = to_fp8(query), scaling or query.shape[-1] ** -0.5
    # All the scores of a long sequence, in 32 bits, would fill a GPU.
    parts = zip(query.split(_QUERIES_AT_ONCE, -2), attention_mask.split(_QUERIES_AT_ONCE, -2), strict=True)
    mixed = [checkpoint(_mix, part, key, value, sees, scaling, use_reentrant=False) for part, sees in parts]
    return torch.cat(mixed, dim=-2).transpose(1, 2).contiguous(), None


def _mix(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, sees: torch.Tensor, scaling: float
) -> torch.Tensor:
    scores = ((query @ key.mT).float() * scaling).masked_fill(~sees, -torch.inf)
    weights = (scores - scores.detach().amax(-1, keepdim=True)).exp() * _SCORE_SCALE
    return ((to_fp8(weights).to(value.dtype) @ value) / weights.sum(-1, keepdim=True)).to(query.dtype)
