"""The model in training and its optimiser: loading, one update, and saving in a form that any number of ranks loads."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from swe_flywheel.trainer.job.distributed import ALONE, Ranks, sharded_like, whole
from swe_flywheel.trainer.job.gradients import accumulate
from swe_flywheel.trainer.job.losses import divergence
from swe_flywheel.trainer.job_folder import OPTIMISER, Batch, JobSpec, LossMetrics, StepMetrics, TrialScores, is_adapter
from swe_flywheel.trainer.modeling.loading import compute_dtype, default_device, load_model
from swe_flywheel.trainer.modeling.logprobs import logits_of, packing_limit, scores_from
from swe_flywheel.trainer.modeling.packing import packs
from swe_flywheel.trainer.modeling.qat import round_attention, round_weights

_MAX_GRADIENT_NORM = 1.0
_SHARPNESSES = (0.5, 0.85, 0.95, 1.05, 1.15, 1.5)


class Learner:
    def __init__(self, spec: JobSpec, resumed: Path | None = None, ranks: Ranks = ALONE) -> None:
        self._spec, self._ranks = spec, ranks
        self.model = _trainable(spec, resumed or (Path(spec.adapter) if spec.adapter else None))
        if spec.gradient_checkpointing or (spec.gradient_checkpointing is None and default_device() == "cuda"):
            _recompute_activations(self.model)
        if ranks.size > 1:
            ranks.shard(self.model, compute_dtype())
        else:
            self.model.to(default_device())
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimiser = torch.optim.AdamW(self.weights, lr=spec.learning_rate, weight_decay=0.0)
        if resumed:
            self._load_optimiser(resumed / OPTIMISER)
        with self.reading():
            self.limit = packing_limit(self.model, spec.pack_tokens)

    def score_trial(self, trial: Batch) -> TrialScores:
        """Every rank scores all of it."""
        totals, tokens, kl = dict.fromkeys((1.0, *_SHARPNESSES), 0.0), 0, 0.0
        with self.reading():
            for pack in packs(trial["groups"], self.limit):
                logits, places = logits_of(self.model, pack), [place for _, row in pack.rows for place in row]
                scored = {
                    one: scores_from(logits, pack, self._spec.temperature / one).logprobs[places] for one in totals
                }
                totals = {one: total + scored[one].sum().item() for one, total in totals.items()}
                sampled = torch.tensor([value for sample, _ in pack.rows for value in sample["logprobs"]])
                tokens, kl = tokens + len(places), kl + divergence(scored[1.0].cpu() - sampled)
        evidence = [(one, totals[one] - totals[1.0]) for one in _SHARPNESSES]
        return TrialScores(tokens=tokens, kl=kl / max(1, tokens), evidence=evidence)

    def update(self, batch: Batch) -> StepMetrics:
        metrics = self.accumulate(batch)
        norm = float(whole(torch.nn.utils.clip_grad_norm_(self.weights, _MAX_GRADIENT_NORM)))
        if not math.isfinite(norm):
            raise FloatingPointError("the gradient is not finite; lower training.learning_rate")
        if norm:  # Momentum would move the weights on a batch that says nothing.
            self._optimiser.step()
        self._optimiser.zero_grad()
        return StepMetrics(loss=metrics["loss"], kl=metrics["kl"], entropy=metrics["entropy"], gradient_norm=norm)

    def accumulate(self, batch: Batch) -> LossMetrics:
        return accumulate(self.model, self._spec, batch, self._ranks, self.limit, self._precision)

    def save(self, folder: Path) -> None:
        """Every rank must call it, and the first writes."""

        def gathered(values: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
            found = ((name, whole(value.detach())) for name, value in values.items())
            return {name: value.cpu() for name, value in found if self._ranks.own == 0}

        weights = gathered({name: one for name, one in self.model.named_parameters() if one.requires_grad})
        optimiser = self._optimiser.state_dict()
        optimiser["state"] = {place: gathered(moments) for place, moments in optimiser["state"].items()}
        if self._ranks.own == 0:
            _write(self.model, self._spec, weights, folder)
            torch.save(optimiser, folder / OPTIMISER)

    def _load_optimiser(self, path: Path) -> None:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        for place, moments in saved["state"].items():
            moments |= {name: sharded_like(self.weights[place], value.clone()) for name, value in moments.items()}
        self._optimiser.load_state_dict(saved)

    @contextmanager
    def reading(self) -> Iterator[None]:
        with torch.no_grad(), self._precision():
            yield
        if self._ranks.size > 1:
            self.model.reshard()  # With no backward pass, the outermost weights would stay gathered.

    def _precision(self) -> torch.autocast:
        """Full weights are kept in 32 bits, or most of an update would be rounded away."""
        mixed = compute_dtype() != torch.float32 and not isinstance(self.model, peft.PeftModel)
        return torch.autocast(default_device(), torch.bfloat16, enabled=mixed and self._ranks.size == 1)


def _trainable(spec: JobSpec, start: Path | None) -> Any:
    """In evaluation mode: dropout would make it another distribution than the sampler's."""
    if start and not is_adapter(start):
        return _as_served(load_model(str(start), "cpu", torch.float32), spec, trainable=True)
    if spec.weights == "full":
        model = load_model(spec.model, "cpu", torch.float32)
        if start:  # The adapter was trained on rounded weights, if any were.
            model = _adapted(_as_served(model, spec, trainable=False), start).merge_and_unload()
        return _as_served(model.requires_grad_(True), spec, trainable=True)
    model = _as_served(load_model(spec.model, "cpu"), spec, trainable=False)
    torch.manual_seed(spec.seed)
    rank = spec.lora_rank
    options = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    return _adapted(model, start) if start else peft.get_peft_model(model, options).eval()


def _adapted(model: Any, adapter: Path) -> Any:
    return peft.PeftModel.from_pretrained(model, str(adapter), is_trainable=True, torch_device="cpu").eval()


def _as_served(model: Any, spec: JobSpec, trainable: bool) -> Any:
    if spec.precision:
        round_weights(model, spec.precision, trainable)
    if spec.fp8_attention:
        round_attention(model, scores=spec.fp8_attention == "scores", truncates=spec.fp8_truncates)
    return model


def _recompute_activations(model: Any) -> None:
    """A layer does so only in training mode, which its parts must not be in."""
    model.activation_checkpointing_enable({"use_reentrant": False})
    for module in model.modules():
        if isinstance(module, transformers.GradientCheckpointingLayer):
            module.training = True


def _write(model: Any, spec: JobSpec, weights: dict[str, torch.Tensor], folder: Path) -> None:
    if isinstance(model, peft.PeftModel):
        model.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
        return
    stored = model.state_dict()
    buffers = {name: buffer.cpu() for name, buffer in model.named_buffers() if name in stored}
    model.save_pretrained(folder, state_dict=weights | buffers)
    transformers.AutoTokenizer.from_pretrained(spec.model).save_pretrained(folder)
