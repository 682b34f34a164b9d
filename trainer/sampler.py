"""Sampling through transformers, several groups at a time."""

import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.models import load_model
from swe_flywheel.trainer.templates import Template
from swe_flywheel.trainer.tokens import Completion, Request

_WAVE_TOKENS = 8192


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
        self._model, self._loaded = load_model(name), name
        super().__init__(name)
        self._undo: list[Callable[[], object]] = []
        self.parameters: int = self._model.num_parameters()

    @torch.no_grad()
    def load(self, adapter: Path | None) -> None:
        while self._undo:
            self._undo.pop()()
        full = str(adapter) if adapter and not is_adapter(adapter) else None
        if (wanted := full or self._name) != self._loaded:
            self._model, self._loaded = load_model(wanted), wanted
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
        for wave in _waves(requests):
            completions = iter(self._sample_together(wave, temperature))
            yield from ([next(completions) for _ in request.seeds] for request in wave)

    @torch.inference_mode()
    def _sample_together(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        """Samples that agree so far share a row of the batch, so each prompt is read once."""
        device, width = self._model.device, max(len(request.prompt) for request in requests)
        tokens = torch.tensor([[0] * (width - len(one.prompt)) + one.prompt for one in requests], device=device)
        mask = torch.tensor(
            [[0] * (width - len(one.prompt)) + [1] * len(one.prompt) for one in requests], device=device
        )
        drafts = [
            _Draft(row, random.Random(seed), one.budget) for row, one in enumerate(requests) for seed in one.seeds
        ]
        active, cache = drafts, None
        while active:
            began, positions = time.monotonic(), (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            output = self._model(
                tokens,
                attention_mask=mask,
                position_ids=positions,
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            logprobs = _distribution(output.logits[:, -1].float(), temperature).cpu()
            # A fixed share of the step, so that a sample does not pay more once its neighbours have ended.
            _draw(active, logprobs, (time.monotonic() - began) / len(drafts))
            active = [one for one in active if one.tokens[-1] not in self._ends and len(one.tokens) < one.budget]
            branches: dict[tuple[int, int], int] = {}
            for draft in active:
                draft.row = branches.setdefault((draft.row, draft.tokens[-1]), len(branches))
            parents, cache = [parent for parent, _ in branches], output.cache
            if active and parents != list(range(len(mask))):
                cache.batch_select_indices(torch.tensor(parents, device=device))
            mask = torch.nn.functional.pad(mask[parents], (0, 1), value=1)
            tokens = torch.tensor([[token] for _, token in branches], device=device)
        return list(map(self._completion, drafts))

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


def _waves(requests: Sequence[Request]) -> Iterator[list[Request]]:
    """Neighbouring requests, as many as keep the cache within bounds once all are padded to the longest."""
    wave: list[Request] = []
    for request in requests:
        longest = max(len(one.prompt) + one.budget for one in (*wave, request))
        if wave and longest * sum(len(one.seeds) for one in (*wave, request)) > _WAVE_TOKENS:
            yield wave
            wave = []
        wave.append(request)
    if wave:
        yield wave
