"""Estimating the GPU memory and the disk that a model's training and sampling take, from its shape alone.

`benchmarks/gpu.py` compares the estimate for training with the measured peak.
"""

from typing import NamedTuple

LOGIT_ROWS = 1024
"""The most tokens whose logits the job holds at a time."""
_TRAINED_BYTES = 16
"""A trained weight, its gradient and Adam's two moments, all in 32 bits."""
_STATE_BYTES = 12
"""The same without the gradient."""
_BYTES_PER_LOGIT = 16


class ModelShape(NamedTuple):
    """The sizes of a model that decide its memory. All count numbers, not bytes."""

    parameters: int
    layers: int
    hidden: int
    vocabulary: int
    layer_outputs: int
    """What the matrices of one layer put out for one token."""
    adapter_parameters: int
    """For an adapter of rank 1."""
    cached: int
    """The keys and values of one token, in all the layers."""


class TrainingPlan(NamedTuple):
    """The settings that decide a job's memory."""

    lora_rank: int | None
    """None trains the full weights."""
    tokens: int
    """In the longest pack."""
    ranks: int = 1
    checkpointing: bool = True


def training_bytes(model: ModelShape, plan: TrainingPlan) -> int:
    """Estimate the peak of one rank's tensors, when it computes in bfloat16."""
    is_sharded = plan.ranks > 1
    weights = _frozen_bytes(model, plan) + _TRAINED_BYTES * _trained_parameters(model, plan)
    embeddings = model.vocabulary * model.hidden
    # A rank gathers the embeddings, and two layers at a time.
    gathered = 2 * (embeddings + 2 * model.parameters // model.layers) if is_sharded else 0
    one_layer = 4 * model.layer_outputs * plan.tokens
    state_bytes = 2 if plan.lora_rank or is_sharded else 4
    kept = model.layers * (state_bytes * model.hidden * plan.tokens if plan.checkpointing else one_layer)
    head = _BYTES_PER_LOGIT * LOGIT_ROWS * model.vocabulary + (0 if plan.lora_rank else 8 * embeddings)
    return weights // plan.ranks + gathered + kept + max(one_layer * 3 // 2, head)


def resting_bytes(model: ModelShape, plan: TrainingPlan) -> int:
    """Estimate what one rank keeps between steps: the weights and Adam's two moments."""
    return (_frozen_bytes(model, plan) + _STATE_BYTES * _trained_parameters(model, plan)) // plan.ranks


def job_file_bytes(model: ModelShape, plan: TrainingPlan, staleness: int) -> int:
    """Return the most that a job's weights and states take. Each is written before the oldest is deleted."""
    sampled = 4 if plan.lora_rank else 2
    return ((staleness + 2) * sampled + 2 * _STATE_BYTES) * _trained_parameters(model, plan)


def _frozen_bytes(model: ModelShape, plan: TrainingPlan) -> int:
    return (4 if plan.ranks > 1 else 2) * model.parameters if plan.lora_rank else 0


def _trained_parameters(model: ModelShape, plan: TrainingPlan) -> int:
    return plan.lora_rank * model.adapter_parameters if plan.lora_rank else model.parameters
