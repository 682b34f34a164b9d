"""Our uses of torch's private operators and undocumented switches."""

from contextlib import suppress
from typing import Any

import torch

NO_SHARED_TCP_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
"""Without this variable, `torchrun` opens a TCP store for its ranks even if they meet through a file."""
_USUAL_BATCH_ROWS = 32


def prepack_linear(layer: torch.nn.Linear) -> bool:
    """Make a bfloat16 layer on the CPU use a copy of its weight in oneDNN's own layout. For inference only.

    Return False, and leave the layer as it was, if this build of torch lacks the operators.
    """
    with suppress(AttributeError, RuntimeError):
        packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _USUAL_BATCH_ROWS)
        linear = torch.ops.mkldnn._linear_pointwise
        bias = layer.bias

        def forward(input: torch.Tensor) -> Any:
            return linear(input, packed, bias, "none", [], "")

        layer.forward = forward  # type: ignore[method-assign]
        return True
    return False
