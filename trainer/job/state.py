"""A job's state, which is its trained weights in 32 bits and Adam's moments, as a sharded checkpoint.

Each rank writes and reads only its own shards, and any number of ranks can read what another number wrote.
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

Weights = Mapping[str, torch.Tensor]
"""By name, in the optimiser's order."""
warnings.filterwarnings("ignore", "torch.distributed is disabled")


def save_state(weights: Weights, optimiser: torch.optim.Optimizer, folder: Path) -> None:
    """Write the state. Every rank must call this."""
    dcp.save(_state_of(weights, optimiser), checkpoint_id=folder)  # type: ignore[attr-defined]


def load_state(weights: Weights, optimiser: torch.optim.Optimizer, folder: Path) -> None:
    """Read the state into the weights and the optimiser. Every rank must call this."""
    state = _state_of(weights, optimiser)
    dcp.load(state, checkpoint_id=folder)  # type: ignore[attr-defined]
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(enumerate(state["adam"].values()))})


def _state_of(weights: Weights, optimiser: torch.optim.Optimizer) -> dict[str, Any]:
    """Return the live tensors. torch's own helper would take a step to make Adam's, which changes the next update."""

    def moments(weight: torch.Tensor) -> dict[str, torch.Tensor]:
        return optimiser.state.get(weight) or {
            "step": torch.tensor(0.0),
            "exp_avg": torch.zeros_like(weight),
            "exp_avg_sq": torch.zeros_like(weight),
        }

    return {
        "weights": {name: weight.detach() for name, weight in weights.items()},
        "adam": {name: moments(weight) for name, weight in weights.items()},
    }
