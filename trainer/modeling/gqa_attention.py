"""Attention for decoding under a mask, where transformers would copy the whole KV cache for each group of heads."""

from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME, _MOST_QUERIES = "folded_sdpa", 256


def fold_heads(model: Any) -> Any:
    if model.config._attn_implementation == "sdpa":
        transformers.AttentionInterface.register(_NAME, _folded)
        transformers.AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)
    return model


def _folded(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **named: Any,
) -> Any:
    """The heads that share a key become further queries of one head."""
    (batch, heads, queries, _), shared, mask = query.shape, key.shape[1], attention_mask
    is_plain = all(named.get(name) is None for name in ("position_bias", "softcap", "s_aux"))
    if mask is None or mask.shape[1] != 1 or heads == shared or not 1 < queries <= _MOST_QUERIES or not is_plain:
        return sdpa_attention_forward(module, query, key, value, mask, **named)
    folded, sees = query.reshape(batch, shared, -1, query.shape[-1]), mask.repeat(1, 1, heads // shared, 1)
    mixed = torch.nn.functional.scaled_dot_product_attention(folded, key, value, sees, scale=named.get("scaling"))
    return mixed.reshape(batch, heads, queries, -1).transpose(1, 2).contiguous(), None
