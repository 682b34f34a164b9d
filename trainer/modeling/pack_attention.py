"""Attention within a pack, where a token sees only its prompt and its own segment so far.

A mask of the whole pack does that in one call, which suits a CPU's short packs. But it costs the square of the pack's
length, and rules out a GPU's fastest kernels. `attend_by_segment` computes only the blocks that the mask would show.
"""

from functools import partial
from typing import Any

import torch

from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    AttentionFunction,
    attention_name,
    attention_of,
    replace_attention,
)
from swe_flywheel.trainer.modeling.packing import Pack

_SUFFIX = "_by_segment"
_SHORT_REPLY = 1 / 5
"""Below this share of its prompt's length, a reply is cheaper under a mask than as the end of a causal sequence."""


def attend_by_segment(model: Any) -> None:
    """Make the model apply its attention to each segment of a pack in turn. One with its own kernel is left alone."""
    name = attention_name(model)
    if name != "eager":
        # Compiled, it would be compiled again for each number of segments.
        attend = torch.compiler.disable(partial(_attend_in_pack, attention_of(model)))
        replace_attention(model, name + _SUFFIX, attend)


def attention_inputs(model: Any, pack: Pack) -> dict[str, Any]:
    """Return the arguments that keep a pack's segments apart in this model's forward pass."""
    if attention_name(model).endswith(_SUFFIX):
        # Given no mask at all, transformers would make a whole one from the positions.
        no_padding = torch.ones(1, len(pack.tokens), dtype=torch.bool, device=model.device)
        return {"attention_mask": no_padding, "pack": pack}
    if pack.is_one_sequence():
        return {}
    visible = torch.zeros(len(pack.tokens), len(pack.tokens), dtype=torch.bool, device=model.device)
    for segment in pack.segments:
        for seen in (segment.indices, segment.prompt):
            visible[segment.indices.start : segment.indices.stop, seen.start : seen.stop] = True
    return {"attention_mask": visible.tril()[None, None]}


def _attend_in_pack(
    attend: AttentionFunction,
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    pack: Pack | None = None,
    **options: Any,
) -> tuple[torch.Tensor, Any]:
    """Call `attend` for each of the pack's segments. Shapes are as in `default_attention`."""
    if pack is None or pack.is_one_sequence():  # Only then can the mask hold a sliding window.
        output, _ = attend(module, query, key, value, mask, **options)
        return output.flatten().view(output.shape), None  # With other strides, what follows would be compiled again.
    spans = [segment.indices for segment in pack.segments]
    # Slices would each get a gradient as long as the pack.
    queries, keys, values = (
        dict(zip(spans, states.split([len(span) for span in spans], dim=2), strict=True))
        for states in (query, key, value)
    )

    def attend_from(own: range, prompt: range) -> torch.Tensor:
        def after_prompt(pieces: dict[range, torch.Tensor]) -> torch.Tensor:
            return torch.cat([pieces[prompt], pieces[own]], dim=2) if prompt else pieces[own]

        if len(own) < _SHORT_REPLY * len(prompt):
            asking = queries[own]
            visible = query.new_ones(1, 1, len(own), len(prompt) + len(own), dtype=torch.bool).tril(len(prompt))
        else:
            asking = after_prompt(queries)
            visible = None
        output, _ = attend(module, asking, after_prompt(keys), after_prompt(values), visible, **options)
        return output[:, -len(own) :]

    return torch.cat([attend_from(*segment) for segment in pack.segments if segment.indices], dim=1), None
