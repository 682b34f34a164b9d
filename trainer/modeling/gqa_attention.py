"""Faster grouped-query attention for decoding under a mask.

With a mask, transformers copies the whole KV cache once for each query head that shares it. Folding those heads into
the query dimension gives the same result with no copy.
"""

from typing import Any

import torch

from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    attention_name,
    default_attention,
    replace_attention,
)

_MOST_QUERIES = 256
_UNSUPPORTED_OPTIONS = ("position_bias", "softcap", "s_aux")


def use_folded_attention(model: Any) -> None:
    """Make the model use folded attention, if it uses SDPA."""
    if attention_name(model) == "sdpa":
        replace_attention(model, "folded_sdpa", _folded_attention)


def _folded_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, Any]:
    """Treat the query heads that share a key head as more queries of one head. Shapes are as in `default_attention`."""
    batch, heads, queries, head_dim = query.shape
    kv_heads = key.shape[1]
    is_worth_folding = heads != kv_heads and 1 < queries <= _MOST_QUERIES
    is_supported = all(options.get(name) is None for name in _UNSUPPORTED_OPTIONS)
    if attention_mask is None or attention_mask.shape[1] != 1 or not (is_worth_folding and is_supported):
        return default_attention(module, query, key, value, attention_mask, **options)
    folded = query.reshape(batch, kv_heads, -1, head_dim)
    mask = attention_mask.repeat(1, 1, heads // kv_heads, 1)
    output = torch.nn.functional.scaled_dot_product_attention(folded, key, value, mask, scale=options.get("scaling"))
    return output.reshape(batch, heads, queries, -1).transpose(1, 2).contiguous(), None
