"""Training a draft model to guess the tokens of the target, which is the model being trained.

The draft is small and is not sharded: under `torchrun`, every rank does all of this work.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch

from swe_flywheel.trainer.job.distributed import SINGLE_RANK, Ranks, gather
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import DRAFT, OPTIMISER, Batch, DraftFit, Group, JobSpec
from swe_flywheel.trainer.modeling.draft_model import DSpark, Vocabulary, draft_config
from swe_flywheel.trainer.modeling.loading import compute_dtype, default_device
from swe_flywheel.trainer.modeling.logprobs import forward_pack
from swe_flywheel.trainer.modeling.packing import Pack, pack_groups

_FIRST_LEARNING_RATE = 1e-3
_ONLINE_LEARNING_RATE = 3e-4
_MAX_GRADIENT_NORM = 1.0
_SPANS_PER_PACK = 64
_TOP_TOKENS = 8
"""The draft learns the target's probabilities for this many of its likeliest tokens."""
_CACHED_BYTES = 4 << 30

_HELD_OUT_EVERY = 8
_MOST_EPOCHS = 40
# `fit` stops once this many epochs have not lowered the held-out loss by this share.
_PATIENCE = 2
_LEAST_GAIN = 0.01


class TargetOutput(NamedTuple):
    """What the target computed for a pack, which the draft learns from."""

    pack: Pack
    features: torch.Tensor
    """[tokens, layers_read * hidden]"""
    top_probabilities: torch.Tensor
    """[targets, top]: the probabilities of `top_tokens`."""
    top_tokens: torch.Tensor
    """[targets, top]: the likeliest tokens in place of each of the pack's targets."""


_LazyOutput = Callable[[], TargetOutput]


def training_spans(pack: Pack, block_size: int) -> list[range]:
    """Return the spans of a pack's targets that a draft can learn: an anchor, and up to `block_size` tokens after it.

    A span stays within one turn, since the draft should not guess what follows a tool's output.
    """
    spans = []
    for targets in dict.fromkeys(packed.targets for packed in pack.samples):
        end_of_turn = targets.stop
        for anchor in reversed(targets[:-1]):
            is_followed = pack.positions[pack.predictors[anchor + 1]] == pack.positions[pack.predictors[anchor]] + 1
            if is_followed:
                spans.append(range(anchor, min(end_of_turn, anchor + block_size + 1)))
            else:
                end_of_turn = anchor + 1
    return spans


class DraftLearner:
    """A draft model and its optimiser. It starts from `resume_from`, or else `spec.draft`, or else random weights."""

    def __init__(
        self, spec: JobSpec, target: Learner, resume_from: Path | None = None, ranks: Ranks = SINGLE_RANK
    ) -> None:
        self._spec = spec
        self._target = target
        self._ranks = ranks
        torch.manual_seed(spec.seed)
        if resume_from:
            draft = DSpark.load(resume_from / DRAFT)
        elif spec.draft:
            draft = DSpark.load(Path(spec.draft))
        else:
            draft = DSpark(draft_config(target.model.config.get_text_config(), spec.draft_tokens))
        self.draft = draft.to(default_device())
        rate = _ONLINE_LEARNING_RATE if resume_from or spec.draft else _FIRST_LEARNING_RATE
        self._optimiser = torch.optim.AdamW(self.draft.parameters(), lr=rate, weight_decay=0.0, fused=True)
        if resume_from:
            self._optimiser.load_state_dict(torch.load(resume_from / DRAFT / OPTIMISER, "cpu", weights_only=True))

    def update(self, batch: Batch, step: int) -> float:
        """Train for one epoch on a batch, and return the mean loss."""
        return self._run_epoch(self._target_outputs(batch["groups"]), Random(f"{self._spec.seed}/{step}"))

    def fit(self, batch: Batch) -> DraftFit:
        """Train until the loss on held-out groups stops falling, and keep the weights that did best on them."""
        groups = batch["groups"]
        training_groups = [group for index, group in enumerate(groups) if index % _HELD_OUT_EVERY]
        training = self._target_outputs(training_groups or groups)
        held_out = self._target_outputs(groups[::_HELD_OUT_EVERY])
        rng = Random(self._spec.seed)
        losses: list[float] = []
        best_weights = {}
        while len(losses) < _MOST_EPOCHS and not _has_plateaued(losses):
            self._run_epoch(training, rng)
            losses.append(self._evaluate(held_out))
            print(f"draft epoch {len(losses)}: held-out loss {losses[-1]:.3f}", flush=True)
            if losses[-1] == min(losses):
                best_weights = copy.deepcopy(self.draft.state_dict())
        self.draft.load_state_dict(best_weights)
        return DraftFit(draft_loss=min(losses), epochs=len(losses), plateau=_has_plateaued(losses))

    def loss(self, batch: Batch) -> float:
        """Return the mean loss on a batch, without training on it."""
        return self._evaluate(self._target_outputs(batch["groups"]))

    def save(self, folder: Path) -> None:
        """Write the draft and its optimiser's state into a step's folder. Only the first rank writes."""
        if self._ranks.is_first:
            self.draft.save(folder / DRAFT)
            torch.save(self._optimiser.state_dict(), folder / DRAFT / OPTIMISER)

    @torch.no_grad()
    def _evaluate(self, outputs: list[_LazyOutput]) -> float:
        """Return the mean loss, averaged over the ranks so that they all stop at the same epoch."""
        (loss,) = self._ranks.sum([self._run_epoch(outputs, Random(0)) / self._ranks.size])
        return loss

    def _target_outputs(self, groups: Sequence[Group]) -> list[_LazyOutput]:
        """Pack the groups, and return for each pack a function that runs the target on it.

        In a job that runs many epochs, as many of the results as fit in memory are cached.
        """
        bytes_left = _CACHED_BYTES if self._spec.objective == "draft" else 0
        outputs: list[_LazyOutput] = []
        for pack in pack_groups(groups, self._target.pack_limit):
            if training_spans(pack, 1):
                bytes_left -= len(pack.tokens) * self.draft.fc.in_features * compute_dtype().itemsize
                run = partial(self._run_target, pack)
                outputs.append(cache(run) if bytes_left > 0 else run)
        return outputs

    def _run_target(self, pack: Pack) -> TargetOutput:
        with self._target.inference():
            output = forward_pack(self._target.model, pack, output_hidden_states=True)
            probabilities, tokens = output.reduce_logits(
                lambda logits, _: (logits.float() / self._spec.temperature).softmax(-1).topk(_TOP_TOKENS)
            )
        return TargetOutput(pack, self.draft.features(output.hidden_states), probabilities, tokens)

    def _run_epoch(self, outputs: list[_LazyOutput], rng: Random) -> float:
        """Go through the packs in random order and return the mean loss. With gradients on, take a step on each."""
        model = self._target.model
        dtype = compute_dtype()
        vocabulary = Vocabulary(
            embeddings=gather(model.get_input_embeddings().weight.detach()).to(dtype),
            head=gather(model.get_output_embeddings().weight.detach()).to(dtype),
        )
        total = 0.0
        for get_output in rng.sample(outputs, len(outputs)):
            output = get_output()
            spans = training_spans(output.pack, self.draft.config.block_size)
            spans = rng.sample(spans, min(_SPANS_PER_PACK, len(spans)))
            with torch.autocast(default_device(), torch.bfloat16, enabled=dtype != torch.float32):
                loss = _draft_loss(self.draft, vocabulary, output, spans)
            total += loss.item()
            if loss.requires_grad:
                loss.backward()
                torch.nn.utils.clip_grad_norm_(self.draft.parameters(), _MAX_GRADIENT_NORM)
                self._optimiser.step()
                self._optimiser.zero_grad()
        return total / max(1, len(outputs))


def _has_plateaued(losses: list[float]) -> bool:
    best_earlier = min(losses[:-_PATIENCE], default=math.inf)
    best_recent = min(losses[-_PATIENCE:], default=0)
    return best_recent > best_earlier * (1 - _LEAST_GAIN)


def _draft_loss(draft: DSpark, vocabulary: Vocabulary, output: TargetOutput, spans: list[range]) -> torch.Tensor:
    """Return the draft's loss on these spans, as a scalar.

    It is the cross-entropy of the guesses against the target's distribution, plus that of the confidence head against
    the chance that the top guess is accepted. Early offsets in a block count more.
    """
    pack = output.pack
    device = output.features.device

    def tensor(values: Any) -> torch.Tensor:
        return torch.tensor(values, device=device)

    visible = torch.zeros(len(spans), len(pack.tokens), dtype=torch.bool)
    for row, span in enumerate(spans):
        for seen in pack.visible_from(pack.predictors[span.start]):
            visible[row, seen.start : seen.stop] = True
    targets = tensor(pack.targets)
    anchors = targets[[span.start for span in spans]]
    context = draft.context(output.features, tensor(pack.positions))
    blocks = draft.blocks(context, visible.to(device), anchors, vocabulary)

    # Each of these is [guesses]: a guess's block, its offset there, and the index of the target that it guesses.
    rows, offsets, indices = tensor(
        [(row, offset, index) for row, span in enumerate(spans) for offset, index in enumerate(span[1:])]
    ).T
    hidden = blocks[rows, offsets]
    bias, log_odds = draft.heads(hidden, targets[indices - 1])
    logprobs = (draft.base_logits(hidden, vocabulary) + bias).log_softmax(-1, dtype=torch.float32)
    probabilities = output.top_probabilities[indices]
    tokens = output.top_tokens[indices]
    acceptance = (probabilities * (tokens == logprobs.argmax(-1, keepdim=True))).sum(-1)
    losses = -(probabilities * logprobs.gather(-1, tokens)).sum(-1)
    losses += torch.nn.functional.binary_cross_entropy_with_logits(log_odds.float(), acceptance, reduction="none")
    weights: torch.Tensor = (-offsets / draft.config.block_size).exp()
    return (weights * losses).sum() / weights.sum()
