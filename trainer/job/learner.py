"""The model being trained and its optimiser: loading them, taking one step, and saving them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from swe_flywheel.trainer.job.distributed import SINGLE_RANK, Ranks, gather, shard_like
from swe_flywheel.trainer.job.gradients import accumulate_gradient
from swe_flywheel.trainer.job.losses import estimate_kl
from swe_flywheel.trainer.job_folder import OPTIMISER, Batch, JobSpec, LossMetrics, StepMetrics, TrialScores, is_adapter
from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    compile_layers,
    enable_activation_checkpointing,
)
from swe_flywheel.trainer.modeling.loading import compute_dtype, default_device, load_model
from swe_flywheel.trainer.modeling.logprobs import forward_pack, packing_limit
from swe_flywheel.trainer.modeling.pack_attention import attend_by_segment
from swe_flywheel.trainer.modeling.packing import pack_groups
from swe_flywheel.trainer.modeling.qat import round_attention, round_weights

_MAX_GRADIENT_NORM = 1.0
_CPU_PACK_TOKENS = 1024
_TRIAL_EXPONENTS = (0.5, 0.85, 0.95, 1.05, 1.15, 1.5)
"""A trial compares the model's distribution with these powers of it. Those above 1 are sharper."""


class Learner:
    """The model being trained, with its optimiser. `resume_from` is a step's folder that `save` wrote."""

    def __init__(self, spec: JobSpec, resume_from: Path | None = None, ranks: Ranks = SINGLE_RANK) -> None:
        self._spec = spec
        self._ranks = ranks
        first_weights = Path(spec.adapter) if spec.adapter else None
        self.model = _load_trainable(spec, resume_from or first_weights)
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
            self.model.to(default_device())
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        # Unless it is fused, a step on a GPU takes as much memory again as the weights.
        self._optimiser = torch.optim.AdamW(self.weights, lr=spec.learning_rate, weight_decay=0.0, fused=on_gpu or None)
        if resume_from:
            self._load_optimiser(resume_from / OPTIMISER)
        usual_pack = spec.context_tokens if on_gpu else _CPU_PACK_TOKENS
        with self.inference():
            self.pack_limit = packing_limit(self.model, usual_pack if spec.pack_tokens is None else spec.pack_tokens)

    def score_trial(self, trial: Batch) -> TrialScores:
        """Measure how well a sampler's tokens and log-probabilities agree with this model. Every rank scores all."""
        log_likelihoods = dict.fromkeys((1.0, *_TRIAL_EXPONENTS), 0.0)
        tokens = 0
        kl = 0.0
        with self.inference():
            for pack in pack_groups(trial["groups"], self.pack_limit):
                output = forward_pack(self.model, pack)
                indices = pack.target_indices()
                logprobs = {}
                for exponent in log_likelihoods:
                    logprobs[exponent] = output.scores(self._spec.temperature / exponent).logprobs[indices]
                    log_likelihoods[exponent] += logprobs[exponent].sum().item()
                reported = torch.tensor([value for packed in pack.samples for value in packed.sample["logprobs"]])
                kl += estimate_kl(logprobs[1.0].cpu() - reported)
                tokens += len(indices)
        evidence = [(exponent, log_likelihoods[exponent] - log_likelihoods[1.0]) for exponent in _TRIAL_EXPONENTS]
        return TrialScores(tokens=tokens, kl=kl / max(1, tokens), evidence=evidence)

    def update(self, batch: Batch) -> StepMetrics:
        """Take one optimiser step on a batch."""
        metrics = self.accumulate(batch)
        norm = float(gather(torch.nn.utils.clip_grad_norm_(self.weights, _MAX_GRADIENT_NORM)))
        if not math.isfinite(norm):
            raise FloatingPointError("the gradient is not finite; lower training.learning_rate")
        if norm:  # With a gradient of zero, momentum alone would move the weights.
            self._optimiser.step()
        self._optimiser.zero_grad()
        return StepMetrics(loss=metrics["loss"], kl=metrics["kl"], entropy=metrics["entropy"], gradient_norm=norm)

    def accumulate(self, batch: Batch) -> LossMetrics:
        """Add a batch's gradient to the model's, without taking a step."""
        return accumulate_gradient(self.model, self._spec, batch, self._ranks, self.pack_limit, self._autocast)

    def save(self, folder: Path) -> None:
        """Write the trained weights and the optimiser's state, whole, so that any number of ranks can resume from them.

        Every rank must call this, and the first writes.
        """
        weights = self._gather_to_first({name: w for name, w in self.model.named_parameters() if w.requires_grad})
        optimiser = self._optimiser.state_dict()
        optimiser["state"] = {index: self._gather_to_first(state) for index, state in optimiser["state"].items()}
        if self._ranks.is_first:
            _save_model(self.model, self._spec, weights, folder)
            torch.save(optimiser, folder / OPTIMISER)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Run the model inside this block with no gradient, in the precision of training, and not compiled."""
        with torch.no_grad(), self._autocast(), torch.compiler.set_stance("force_eager"):
            yield
        if self._ranks.size > 1:
            self.model.reshard()  # With no backward pass, the outermost weights would stay gathered.

    def _autocast(self) -> torch.autocast:
        """Compute in bfloat16 on the trained weights, which are kept in 32 bits so that updates are not rounded away.

        FSDP casts for itself.
        """
        is_mixed = compute_dtype() != torch.float32 and self._ranks.size == 1
        return torch.autocast(default_device(), torch.bfloat16, enabled=is_mixed)

    def _gather_to_first(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Gather sharded tensors one at a time. The first rank gets them on its CPU, and the others get none."""
        gathered = {}
        for name, tensor in tensors.items():
            whole = gather(tensor.detach())
            if self._ranks.is_first:
                gathered[name] = whole.cpu()
        return gathered

    def _load_optimiser(self, path: Path) -> None:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        for index, state in saved["state"].items():
            for name, tensor in state.items():
                state[name] = shard_like(self.weights[index], tensor.clone())
        self._optimiser.load_state_dict(saved)


def _load_trainable(spec: JobSpec, start: Path | None) -> Any:
    """Load the model with full weights or an adapter to train, starting from the weights in `start` if it is given.

    It stays in evaluation mode, since dropout would make its distribution differ from the sampler's.
    """
    if start and not is_adapter(start):
        model = load_model(str(start), "cpu", torch.float32)
        _round_like_sampler(model, spec, trainable=True)
        return model
    if spec.weights == "full":
        model = load_model(spec.model, "cpu", torch.float32)
        if start:
            _round_like_sampler(model, spec, trainable=False)  # The adapter was trained on the rounded weights.
            model = _load_adapter(model, start).merge_and_unload()
        _round_like_sampler(model.requires_grad_(True), spec, trainable=True)
        return model
    model = load_model(spec.model, "cpu")
    _round_like_sampler(model, spec, trainable=False)
    torch.manual_seed(spec.seed)
    if start:
        return _load_adapter(model, start)
    rank = spec.lora_rank
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config).eval()


def _load_adapter(model: Any, adapter: Path) -> Any:
    return peft.PeftModel.from_pretrained(model, str(adapter), is_trainable=True, torch_device="cpu").eval()


def _round_like_sampler(model: Any, spec: JobSpec, trainable: bool) -> None:
    if spec.precision:
        round_weights(model, spec.precision, trainable)
    if spec.fp8_attention:
        round_attention(model, scores=spec.fp8_attention == "scores", truncates=spec.fp8_truncates)


def _save_model(model: Any, spec: JobSpec, weights: dict[str, torch.Tensor], folder: Path) -> None:
    """Write an adapter, or else a whole model that loads by itself, with its tokenizer."""
    if isinstance(model, peft.PeftModel):
        model.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
        return
    persistent = model.state_dict()
    buffers = {name: buffer.cpu() for name, buffer in model.named_buffers() if name in persistent}
    model.save_pretrained(folder, state_dict=weights | buffers)
    transformers.AutoTokenizer.from_pretrained(spec.model).save_pretrained(folder)
