"""The model being trained and its optimiser: placing them, taking one step, and saving them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from swe_flywheel.trainer.job.distributed import SINGLE_RANK, Ranks, gather
from swe_flywheel.trainer.job.gradients import accumulate_gradient
from swe_flywheel.trainer.job.state import load_state, save_state
from swe_flywheel.trainer.job.trainable import has_adapter, load_trainable, save_weights
from swe_flywheel.trainer.job_folder import Batch, JobSpec, LossMetrics, StepMetrics
from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    compile_layers,
    enable_activation_checkpointing,
)
from swe_flywheel.trainer.modeling.loading import compute_dtype, default_device
from swe_flywheel.trainer.modeling.logprobs import packing_limit
from swe_flywheel.trainer.modeling.pack_attention import attend_by_segment

_MAX_GRADIENT_NORM = 1.0
_CPU_PACK_TOKENS = 1024


class Learner:
    """The model being trained, with its optimiser."""

    def __init__(self, spec: JobSpec, ranks: Ranks = SINGLE_RANK) -> None:
        self.spec = spec
        self.ranks = ranks
        self.model = load_trainable(spec)
        on_gpu = default_device() == "cuda"
        if on_gpu:
            attend_by_segment(self.model)
        if on_gpu if spec.gradient_checkpointing is None else spec.gradient_checkpointing:
            enable_activation_checkpointing(self.model)
        if on_gpu if spec.compile is None else spec.compile:
            compile_layers(self.model)
        if ranks.size > 1:
            ranks.shard(self.model, compute_dtype())
        else:
            self.model.to(default_device(), None if has_adapter(self.model) else torch.float32)
        self.weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        # Unless it is fused, a step on a GPU takes as much memory again as the weights.
        self._optimiser = torch.optim.AdamW(
            self.weights.values(), lr=spec.learning_rate, weight_decay=0.0, fused=on_gpu or None
        )
        usual_pack = spec.context_tokens if on_gpu else _CPU_PACK_TOKENS
        with self.inference():
            self.pack_limit = packing_limit(self.model, usual_pack if spec.pack_tokens is None else spec.pack_tokens)

    def update(self, batch: Batch) -> StepMetrics:
        """Take one optimiser step on a batch."""
        metrics = self.accumulate(batch)
        norm = float(gather(torch.nn.utils.clip_grad_norm_(self.weights.values(), _MAX_GRADIENT_NORM)))
        if not math.isfinite(norm):
            raise FloatingPointError("the gradient is not finite; lower training.learning_rate")
        if norm:  # With a gradient of zero, momentum alone would move the weights.
            self._optimiser.step()
        self._optimiser.zero_grad()
        return StepMetrics(loss=metrics["loss"], kl=metrics["kl"], entropy=metrics["entropy"], gradient_norm=norm)

    def accumulate(self, batch: Batch) -> LossMetrics:
        """Add a batch's gradient to the model's, without taking a step."""
        return accumulate_gradient(self.model, self.spec, batch, self.ranks, self.pack_limit, self._autocast)

    def save_weights(self, folder: Path, exactly: bool = False) -> None:
        """Write the trained weights for a sampler. Every rank must call this, and the first writes.

        A whole model is rounded to the format that it computes in, unless it is wanted `exactly`, to train on.
        """
        dtype = torch.float32 if exactly or has_adapter(self.model) else compute_dtype()
        gathered = {}
        for name, weight in self.weights.items():
            whole = gather(weight.detach().to(dtype))
            if self.ranks.is_first:
                gathered[name] = whole.cpu()
        if self.ranks.is_first:
            save_weights(self.model, self.spec, gathered, folder)

    def save_state(self, folder: Path) -> None:
        """Write all that resuming needs. Every rank must call this."""
        save_state(self.weights, self._optimiser, folder)

    def load_state(self, folder: Path) -> None:
        """Go on from what `save_state` wrote. Every rank must call this."""
        load_state(self.weights, self._optimiser, folder)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Run the model inside this block with no gradient, in the precision of training, and not compiled."""
        with torch.no_grad(), self._autocast(), torch.compiler.set_stance("force_eager"):
            yield
        if self.ranks.size > 1:
            self.model.reshard()  # With no backward pass, the outermost weights would stay gathered.

    def _autocast(self) -> torch.autocast:
        """Compute in bfloat16 on the trained weights, which are kept in 32 bits so that updates are not rounded away.

        FSDP casts for itself.
        """
        is_mixed = compute_dtype() != torch.float32 and self.ranks.size == 1
        return torch.autocast(default_device(), torch.bfloat16, enabled=is_mixed)
