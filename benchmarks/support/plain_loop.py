"""The training loop that one would write with transformers and PEFT alone, as a baseline for our job."""

from typing import Any

import peft
import torch
import transformers

from swe_flywheel.trainer.job_folder import Batch, JobSpec, Sample
from swe_flywheel.trainer.modeling.loading import compute_dtype, default_device


class PlainLoop:
    """Trains one episode at a time, with SDPA, autocast, checkpointing, and logits for the sampled tokens only."""

    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        base = transformers.AutoModelForCausalLM.from_pretrained(spec.model, dtype=compute_dtype())
        base.activation_checkpointing_enable({"use_reentrant": False})
        self.model: Any = peft.PeftModel.from_pretrained(base, spec.adapter, is_trainable=True)
        self.model.to(default_device()).train()
        self.weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self._optimiser = torch.optim.AdamW(self.weights.values(), lr=spec.learning_rate, weight_decay=0.0)

    def update(self, batch: Batch) -> None:
        """Take one optimiser step on a batch."""
        self.accumulate(batch)
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        self._optimiser.step()
        self._optimiser.zero_grad()

    def accumulate(self, batch: Batch) -> None:
        """Add a batch's gradient to the model's."""
        episodes = [(group["prompt"], sample) for group in batch["groups"] for sample in group["samples"]]
        for prompt, sample in episodes:
            (self._loss(prompt, sample) / len(episodes)).backward()

    def _loss(self, prompt: list[int], sample: Sample) -> torch.Tensor:
        device = default_device()
        tokens = torch.tensor(prompt + sample["tokens"], device=device)
        sampled = len(prompt) + torch.tensor(sample["mask"], device=device).nonzero()[:, 0]
        with torch.autocast(device, torch.bfloat16, enabled=compute_dtype() == torch.bfloat16):
            logits = self.model(input_ids=tokens[None], logits_to_keep=sampled - 1, use_cache=False).logits[0]
        logprobs = -torch.nn.functional.cross_entropy(logits.float(), tokens[sampled], reduction="none")
        ratios = (logprobs.detach() - torch.tensor(sample["logprobs"], device=device)).exp()
        return -sample["advantage"] * (ratios.clamp(max=self._spec.max_importance_ratio) * logprobs).sum()
