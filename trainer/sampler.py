"""Sampling through transformers, several groups at a time."""

import json
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from swe_flywheel.trainer.decoding import Branches, Decoder, Rows
from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.models import lay_out_weights, load_model
from swe_flywheel.trainer.scoring import packing_limit
from swe_flywheel.trainer.templates import Template
from swe_flywheel.trainer.tokens import Completion, Request

_ROW_TOKENS, _BRANCH_TOKENS = 8192, 4096
"""The most in one wave. Every branch pays for attention over all the others, so they get fewer."""


@dataclass
class _Draft:
    row: int
    chance: random.Random
    budget: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    seconds: float = 0.0


class TransformersSampler(Template):
    concurrency = 1

    def __init__(self, name: str) -> None:
        self._open(name)
        super().__init__(name)
        self._undo: list[Callable[[], object]] = []
        self.parameters: int = self._model.num_parameters()

    def _open(self, name: str) -> None:
        self._model, self._loaded = lay_out_weights(load_model(name)), name
        self._reach = packing_limit(self._model, sys.maxsize)

    @torch.no_grad()
    def load(self, adapter: Path | None) -> None:
        while self._undo:
            self._undo.pop()()
        full = str(adapter) if adapter and not is_adapter(adapter) else None
        if (wanted := full or self._name) != self._loaded:
            self._open(wanted)
        if adapter is None or full:
            return
        options = json.loads((adapter / "adapter_config.json").read_text())
        tensors = load_file(adapter / "adapter_model.safetensors", device=str(self._model.device))
        for key in (key for key in tensors if key.endswith(".lora_A.weight")):
            layer = self._model.get_submodule(key.removeprefix("base_model.model.").removesuffix(".lora_A.weight"))
            up = tensors[key.replace("lora_A", "lora_B")].float() * (options["lora_alpha"] / options["r"])
            self._undo.append(_adapt(layer, tensors[key].float(), up))

    def close(self) -> None:
        """It started nothing."""

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        for wave in _waves(requests, self._reach):
            completions = iter(self._sample_together(wave, temperature))
            yield from ([next(completions) for _ in request.seeds] for request in wave)

    @torch.inference_mode()
    def _sample_together(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        """Samples that agree so far share a row, so each prompt is read once."""
        drafts = [
            _Draft(row, random.Random(seed), one.budget) for row, one in enumerate(requests) for seed in one.seeds
        ]
        decoder: Decoder = (Branches if _as_branches(requests) <= self._reach else Rows)(self._model)
        active, began = drafts, time.monotonic()
        logits = decoder.begin([one.prompt for one in requests])
        while True:
            logprobs = _distribution(logits.float(), temperature).cpu()
            # A fixed share of the step, so that a sample does not pay more once its neighbours have ended.
            _draw(active, logprobs, (time.monotonic() - began) / len(drafts))
            active = [one for one in active if one.tokens[-1] not in self._ends and len(one.tokens) < one.budget]
            if not active:
                return list(map(self._completion, drafts))
            began, branches = time.monotonic(), dict[tuple[int, int], int]()
            for draft in active:
                draft.row = branches.setdefault((draft.row, draft.tokens[-1]), len(branches))
            logits = decoder.advance([parent for parent, _ in branches], [token for _, token in branches])

    def _completion(self, draft: _Draft) -> Completion:
        return Completion(draft.tokens, draft.logprobs, self.decode(draft.tokens), draft.seconds)


def _distribution(logits: torch.Tensor, temperature: float) -> torch.Tensor:
    """Its logarithm. At 0 the likeliest token has it all."""
    if temperature:
        return torch.log_softmax(logits / temperature, dim=-1)
    return torch.full_like(logits, -torch.inf).scatter(-1, logits.argmax(-1, keepdim=True), 0.0)


def _adapt(layer: Any, down: torch.Tensor, up: torch.Tensor) -> Callable[[], object]:
    """Add a low-rank change to a layer, and return what takes it away again."""
    if layer.weight.dtype != torch.float32:
        # Merged into bfloat16 weights, most of a training step would be rounded away.
        hook = layer.register_forward_hook(lambda _, given, out: (out + given[0].float() @ down.T @ up.T).to(out.dtype))
        return lambda: hook.remove()
    base = layer.weight.data
    layer.weight.data = base + (up @ down if isinstance(layer, torch.nn.Linear) else (up @ down).T)
    return lambda: setattr(layer.weight, "data", base)


def _draw(drafts: list[_Draft], logprobs: torch.Tensor, seconds: float) -> None:
    """One token for each draft, by its own random numbers."""
    cumulative = logprobs.exp().cumsum(dim=-1, dtype=torch.float64)
    for draft in drafts:
        token = int(torch.searchsorted(cumulative[draft.row], draft.chance.random() * cumulative[draft.row, -1]))
        draft.tokens.append(token)
        draft.logprobs.append(float(logprobs[draft.row, token]))
        draft.seconds += seconds


def _as_branches(requests: Sequence[Request]) -> int:
    return sum(len(one.prompt) + len(one.seeds) * one.budget for one in requests)


def _as_rows(requests: Sequence[Request]) -> int:
    return max(len(one.prompt) + one.budget for one in requests) * sum(len(one.seeds) for one in requests)


def _waves(requests: Sequence[Request], reach: int) -> Iterator[list[Request]]:
    """Neighbouring requests, as many as keep the cache within bounds in one layout or the other."""
    wave: list[Request] = []
    for request in requests:
        grown = [*wave, request]
        if wave and _as_branches(grown) > min(reach, _BRANCH_TOKENS) and (reach or _as_rows(grown) > _ROW_TOKENS):
            yield wave
            wave = []
        wave.append(request)
    if wave:
        yield wave
