"""Sampling through transformers, several groups at a time."""

import json
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.modeling.draft_model import DSpark
from swe_flywheel.trainer.modeling.gqa_attention import fold_heads
from swe_flywheel.trainer.modeling.loading import lay_out_weights, load_model
from swe_flywheel.trainer.modeling.logprobs import packing_limit
from swe_flywheel.trainer.modeling.quantized_export import Converted
from swe_flywheel.trainer.sampling.chat_template import Template
from swe_flywheel.trainer.sampling.local.kv_layouts import Branches, Decoder, Rows
from swe_flywheel.trainer.sampling.local.speculation import Drafted, NGrams, Proposer
from swe_flywheel.trainer.sampling.local.token_sampling import SampleInProgress, extend
from swe_flywheel.trainer.sampling.metrics import ThroughputMeter
from swe_flywheel.trainer.sampling.protocol import Completion, Request

_ROW_TOKENS, _BRANCH_TOKENS = 8192, 4096
"""The most in one wave. Every branch pays for attention over all the others, so they get fewer."""
_PLAIN = ServingSettings()


class TransformersSampler(Template):
    concurrency = 1

    def __init__(self, name: str, serving: ServingSettings = _PLAIN, scratch: Path | None = None) -> None:
        self._serving, self._converted, self.meter = (
            serving,
            Converted(name, serving.precision, scratch),
            ThroughputMeter(),
        )
        self._open(name)
        super().__init__(name)
        self._undo: list[Callable[[], object]] = []
        self.parameters: int = self._model.num_parameters()
        if serving.speculation and self._reach < sys.maxsize:
            raise InputError(
                f"{name} has a window or recurrent layers, so only vLLM can do serving.speculation with it"
            )

    def _open(self, name: str) -> None:
        self._model, self._loaded = fold_heads(lay_out_weights(load_model(self._converted(name)))), name
        self._reach = packing_limit(self._model, sys.maxsize)
        self._proposer: Proposer | None = (
            NGrams(self._serving.draft_tokens) if self._serving.speculation == "ngram" else None
        )
        self._draft: Path | None = None

    def use_draft(self, draft: Path | None) -> None:
        if self._serving.speculation == "draft" and draft != self._draft:
            self._proposer = Drafted(DSpark.load(draft), self._model, self._serving.draft_confidence) if draft else None
            self._draft = draft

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
            with self.meter.busy():
                completions = iter(self._sample_together(wave, temperature))
            yield from ([next(completions) for _ in request.seeds] for request in wave)

    @torch.inference_mode()
    def _sample_together(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        """Samples that agree so far share a place, so each prompt is read once."""
        replies = [
            SampleInProgress(at, random.Random(seed), one.prompt, one.budget)
            for at, one in enumerate(requests)
            for seed in one.seeds
        ]
        noter, fits = self._proposer.noter if self._proposer else None, _as_branches(requests) <= self._reach
        decoder: Decoder = Branches(self._model, noter) if fits else Rows(self._model)
        active, began = replies, time.monotonic()
        logits = decoder.begin([one.prompt for one in requests])
        extend(active, logits, [None] * len(logits), temperature, self._ends)
        while True:
            self.meter.note_cache_use(decoder.cached)
            # A fixed share of the step, so that a sample does not pay more once its neighbours have ended.
            share, began = (time.monotonic() - began) / len(replies), time.monotonic()
            for one in active:
                one.seconds += share
            if not (active := [one for one in active if one.is_open(self._ends)]):
                self.meter.add(tokens=sum(len(one.tokens) for one in replies))
                return [Completion(one.tokens, one.logprobs, self.decode(one.tokens), one.seconds) for one in replies]
            self._step(decoder, active, temperature)

    def _step(self, decoder: Decoder, active: list[SampleInProgress], temperature: float) -> None:
        alike = defaultdict(list)
        for one in active:
            alike[one.place, one.tokens[-1]].append(one)
        parents, chains = [place for place, _ in alike], [[token] for _, token in alike]
        if self._proposer and isinstance(decoder, Branches):
            firsts = [same[0] for same in alike.values()]
            proposals = self._proposer.propose(decoder, parents, [one.prompt + one.tokens for one in firsts])
            for chain, proposal, one in zip(chains, proposals, firsts, strict=True):
                chain += proposal[: one.budget - len(one.tokens) - 1]
        guesses, before = list[int | None](), sum(len(one.tokens) for one in active)
        for chain, same in zip(chains, alike.values(), strict=True):
            for one in same:
                one.place = len(guesses)
            guesses += [*chain[1:], None]
        extend(active, decoder.advance(parents, chains), guesses, temperature, self._ends)
        if self._proposer:
            drawn = sum(len(one.tokens) for one in active) - before
            self.meter.add(verifications=len(active), accepted=drawn - len(active))


def _adapt(layer: Any, down: torch.Tensor, up: torch.Tensor) -> Callable[[], object]:
    """Add a low-rank change to a layer, and return what takes it away again."""
    if layer.weight.dtype != torch.float32:
        # Merged into bfloat16 weights, most of a training step would be rounded away.
        hook = layer.register_forward_hook(lambda _, given, out: (out + given[0].float() @ down.T @ up.T).to(out.dtype))
        return lambda: hook.remove()
    base = layer.weight.data
    layer.weight.data = base + (up @ down if isinstance(layer, torch.nn.Linear) else (up @ down).T)
    return lambda: setattr(layer.weight, "data", base)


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
