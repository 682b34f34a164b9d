"""Teaching a draft to guess what the model in training says. Under `torchrun`, every rank does all of it."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch

from swe_flywheel.trainer.job.distributed import ALONE, Ranks, whole
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import DRAFT, OPTIMISER, Batch, DraftFit, Group, JobSpec
from swe_flywheel.trainer.modeling.draft_model import DSpark, Vocabulary, config_for
from swe_flywheel.trainer.modeling.loading import compute_dtype, default_device
from swe_flywheel.trainer.modeling.logprobs import read_pack
from swe_flywheel.trainer.modeling.packing import Pack, packs

_FIRST_RATE, _ONLINE_RATE = 1e-3, 3e-4
_ANCHORS, _LIKELIEST = 64, 8
_HELD_OUT_EVERY, _PATIENCE, _MOST_EPOCHS, _LEAST_GAIN = 8, 2, 40, 0.01
_KEPT_BYTES = 4 << 30


class Lesson(NamedTuple):
    """What the target made of a pack."""

    pack: Pack
    features: torch.Tensor
    chances: torch.Tensor
    """Of its likeliest tokens at each of the pack's targets."""
    likeliest: torch.Tensor


def runs_of(pack: Pack, size: int) -> list[range]:
    """Among the pack's targets, each anchor with up to `size` that follow it in the same turn."""
    runs = []
    for row in dict.fromkeys(row for _, row in pack.rows):
        end = row.stop
        for at in reversed(row[:-1]):
            if pack.positions[pack.readers[at + 1]] != pack.positions[pack.readers[at]] + 1:
                end = at + 1
            else:
                runs.append(range(at, min(end, at + size + 1)))
    return runs


class DraftLearner:
    def __init__(self, spec: JobSpec, target: Learner, resumed: Path | None = None, ranks: Ranks = ALONE) -> None:
        self._spec, self._target, self._ranks = spec, target, ranks
        start = resumed / DRAFT if resumed else spec.draft and Path(spec.draft)
        torch.manual_seed(spec.seed)
        config = target.model.config.get_text_config()
        self.draft = (DSpark.load(start) if start else DSpark(config_for(config, spec.draft_tokens))).to(
            default_device()
        )
        rate = _ONLINE_RATE if start else _FIRST_RATE
        self._optimiser = torch.optim.AdamW(self.draft.parameters(), lr=rate, weight_decay=0.0, fused=True)
        if resumed:
            self._optimiser.load_state_dict(torch.load(resumed / DRAFT / OPTIMISER, "cpu", weights_only=True))

    def update(self, batch: Batch, step: int) -> float:
        """One pass over the batch."""
        return self._pass(self._lessons(batch["groups"]), Random(f"{self._spec.seed}/{step}"))

    def fit(self, batch: Batch) -> DraftFit:
        """Until the loss on held-out groups stops falling. It ends with the weights that did best on them."""
        groups, chance = batch["groups"], Random(self._spec.seed)
        taught = self._lessons([one for at, one in enumerate(groups) if at % _HELD_OUT_EVERY] or groups)
        held_out, losses, best = self._lessons(groups[::_HELD_OUT_EVERY]), list[float](), None
        while len(losses) < _MOST_EPOCHS and not _has_levelled(losses):
            self._pass(taught, chance)
            losses.append(self._tested(held_out))
            print(f"draft epoch {len(losses)}: held-out loss {losses[-1]:.3f}", flush=True)
            best = copy.deepcopy(self.draft.state_dict()) if losses[-1] == min(losses) else best
        self.draft.load_state_dict(best or {})
        return {"draft_loss": min(losses), "epochs": len(losses), "plateau": _has_levelled(losses)}

    def loss(self, batch: Batch) -> float:
        """With no update."""
        return self._tested(self._lessons(batch["groups"]))

    @torch.no_grad()
    def _tested(self, lessons: list[Callable[[], Lesson]]) -> float:
        return self._ranks.total([self._pass(lessons, Random(0)) / self._ranks.size])[0]

    def save(self, folder: Path) -> None:
        if self._ranks.own == 0:
            self.draft.save(folder / DRAFT)
            torch.save(self._optimiser.state_dict(), folder / DRAFT / OPTIMISER)

    def _lessons(self, groups: Sequence[Group]) -> list[Callable[[], Lesson]]:
        """As many as fit in memory are read once, and the others at each pass."""
        return list(self._kept([one for one in packs(groups, self._target.limit) if runs_of(one, 1)]))

    def _kept(self, every: list[Pack]) -> Iterator[Callable[[], Lesson]]:
        room = _KEPT_BYTES if self._spec.objective == "draft" else 0
        for pack in every:
            room -= len(pack.tokens) * self.draft.fc.in_features * compute_dtype().itemsize
            read = partial(self._read, pack)
            yield cache(read) if room > 0 else read

    def _read(self, pack: Pack) -> Lesson:
        with self._target.reading():
            output = read_pack(self._target.model, pack, output_hidden_states=True)
        parts = [
            (part.float() / self._spec.temperature).softmax(-1).topk(_LIKELIEST) for part in output.logits[0].split(256)
        ]
        chances, likeliest = (torch.cat(column) for column in zip(*parts, strict=True))
        return Lesson(pack, self.draft.features(output.hidden_states), chances, likeliest)

    def _pass(self, lessons: list[Callable[[], Lesson]], chance: Random) -> float:
        model, total, dtype = self._target.model, 0.0, compute_dtype()
        layers = model.get_input_embeddings(), model.get_output_embeddings()
        words = Vocabulary(*(whole(one.weight.detach()).to(dtype) for one in layers))
        for read in chance.sample(lessons, len(lessons)):
            runs = runs_of((lesson := read()).pack, self.draft.config.block_size)
            with torch.autocast(default_device(), torch.bfloat16, enabled=dtype != torch.float32):
                loss = _loss(self.draft, words, lesson, chance.sample(runs, min(_ANCHORS, len(runs))))
            total += loss.item()
            if loss.requires_grad:
                loss.backward()
                torch.nn.utils.clip_grad_norm_(self.draft.parameters(), 1.0)
                self._optimiser.step()
                self._optimiser.zero_grad()
        return total / max(1, len(lessons))


def _has_levelled(losses: list[float]) -> bool:
    earlier = min(losses[:-_PATIENCE], default=math.inf)
    return min(losses[-_PATIENCE:], default=0) > earlier * (1 - _LEAST_GAIN)


def _loss(draft: DSpark, words: Vocabulary, lesson: Lesson, runs: list[range]) -> torch.Tensor:
    """Cross-entropy from the target's distribution, and from the chance of acceptance. Early places count more."""
    pack, size = lesson.pack, draft.config.block_size

    def tensor(values: Any) -> torch.Tensor:
        return torch.tensor(values, device=lesson.features.device)

    targets, sees = tensor(pack.targets), torch.zeros(len(runs), len(pack.tokens), dtype=torch.bool)
    for row, run in enumerate(runs):
        for seen in pack.seen_from(pack.readers[run.start]):
            sees[row, seen.start : seen.stop] = True
    context = draft.context(lesson.features, tensor(pack.positions))
    blocks = draft.blocks(context, sees.to(targets.device), targets[[run.start for run in runs]], words)
    rows, places, asked = tensor([(row, *one) for row, run in enumerate(runs) for one in enumerate(run[1:])]).T
    bias, odds = draft.after(hidden := blocks[rows, places], targets[asked - 1])
    logprobs = (draft.base_logits(hidden, words) + bias).log_softmax(-1, dtype=torch.float32)
    chances, likeliest = lesson.chances[asked], lesson.likeliest[asked]
    accepted = (chances * (likeliest == logprobs.argmax(-1, keepdim=True))).sum(-1)
    losses = -(chances * logprobs.gather(-1, likeliest)).sum(-1)
    losses += torch.nn.functional.binary_cross_entropy_with_logits(odds.float(), accepted, reduction="none")
    weights: torch.Tensor = (-places / size).exp()
    return (weights * losses).sum() / weights.sum()
