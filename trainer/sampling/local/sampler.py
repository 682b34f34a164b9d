"""Sampling through transformers in this process, several groups at a time."""

import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch

from swe_flywheel.infra.errors import InputError
from swe_flywheel.trainer.job_folder import is_adapter
from swe_flywheel.trainer.modeling.draft_model import DSpark
from swe_flywheel.trainer.modeling.gqa_attention import use_folded_attention
from swe_flywheel.trainer.modeling.internals.peft_internals import LoraUpdate, read_lora
from swe_flywheel.trainer.modeling.loading import load_model, prepack_weights
from swe_flywheel.trainer.modeling.logprobs import packing_limit
from swe_flywheel.trainer.modeling.quantized_export import QuantizedCopies
from swe_flywheel.trainer.sampling.chat_template import ChatTemplate
from swe_flywheel.trainer.sampling.local.kv_layouts import Decoder, PaddedDecoder, TreeDecoder
from swe_flywheel.trainer.sampling.local.speculation import DraftProposer, NGramProposer, TokenProposer
from swe_flywheel.trainer.sampling.local.token_sampling import SampleInProgress, draw_tokens
from swe_flywheel.trainer.sampling.metrics import ThroughputMeter
from swe_flywheel.trainer.sampling.protocol import Completion, Request

if TYPE_CHECKING:  # It needs pydantic, which `benchmarks/gpu.py` does without.
    from swe_flywheel.infra.settings.training import ServingSettings

# The most tokens in one batch. In a tree, every row pays for attention over all the others, so it gets fewer.
_PADDED_TOKENS = 8192
_TREE_TOKENS = 4096


class Speculation(NamedTuple):
    """How to guess tokens: `serving.speculation`, `serving.draft_tokens` and `serving.draft_confidence`."""

    method: Literal["ngram", "draft"]
    tokens: int
    confidence: float

    @classmethod
    def asked_by(cls, serving: "ServingSettings") -> "Speculation | None":
        """Return what the settings ask for, if anything."""
        return cls(serving.speculation, serving.draft_tokens, serving.draft_confidence) if serving.speculation else None


class TransformersSampler(ChatTemplate):
    """A `Sampler` that holds the model itself. `scratch` is a folder for any quantized copy of it."""

    concurrency = 1

    def __init__(
        self,
        name: str,
        speculation: Speculation | None = None,
        precision: str | None = None,
        scratch: Path | None = None,
        template_arguments: Mapping[str, object] | None = None,
    ) -> None:
        self._speculation = speculation
        self._quantized = QuantizedCopies(name, precision, scratch)
        self._lora_removers: list[Callable[[], object]] = []
        self.meter = ThroughputMeter()
        self._load_model(name)
        super().__init__(name, template_arguments)
        self.parameters: int = self._model.num_parameters()
        if speculation and self._tree_limit < sys.maxsize:
            raise InputError(
                f"{name} has a window or recurrent layers, so only vLLM can do serving.speculation with it"
            )

    def _load_model(self, name: str) -> None:
        """Replace the model with the base model or the full weights at `name`, and forget any draft."""
        self._model = load_model(self._quantized.path_of(name))
        prepack_weights(self._model)
        use_folded_attention(self._model)
        self._loaded_name = name
        self._tree_limit = packing_limit(self._model, sys.maxsize)  # 0 if the model cannot decode a tree at all.
        self._draft: Path | None = None
        self._proposer: TokenProposer | None = None
        if self._speculation and self._speculation.method == "ngram":
            self._proposer = NGramProposer(self._speculation.tokens)

    @torch.no_grad()
    def load(self, adapter: Path | None) -> None:
        """Sample from this LoRA adapter or these full weights from now on, or from the base model if None."""
        while self._lora_removers:
            self._lora_removers.pop()()
        is_lora = adapter is not None and is_adapter(adapter)
        name = str(adapter) if adapter and not is_lora else self._name
        if name != self._loaded_name:
            self._load_model(name)
        if adapter and is_lora:
            for layer, update in read_lora(adapter, str(self._model.device)).items():
                self._lora_removers.append(apply_lora(self._model.get_submodule(layer), update))

    def use_draft(self, draft: Path | None) -> None:
        """Speculate with this draft model, if the settings ask for one. Call it after `load`."""
        if self._speculation and self._speculation.method == "draft" and draft != self._draft:
            confidence = self._speculation.confidence
            self._proposer = DraftProposer(DSpark.load(draft), self._model, confidence) if draft else None
            self._draft = draft

    def close(self) -> None:
        """Do nothing, since it starts no server."""

    def sample(self, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        """Yield each request's completions in order, sampling neighbouring requests as one batch."""
        for batch in _split_into_batches(requests, self._tree_limit):
            with self.meter.busy():
                completions = iter(self._sample_batch(batch, temperature))
            for request in batch:
                yield [next(completions) for _ in request.seeds]

    @torch.inference_mode()
    def _sample_batch(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        """Sample a completion for each seed of each request. Each prompt is read once, whatever its number of seeds."""
        samples = [
            SampleInProgress(row, random.Random(seed), request.prompt, request.budget)
            for row, request in enumerate(requests)
            for seed in request.seeds
        ]
        decoder = self._make_decoder(requests)
        step_began = time.monotonic()
        logits = decoder.begin([request.prompt for request in requests])
        draw_tokens(samples, logits, [None] * len(logits), temperature, self._end_tokens)
        active = samples
        while True:
            self.meter.note_cache_use(decoder.cached_tokens)
            # Each pays a fixed share of the step's time, so that it does not pay more once the others have ended.
            now = time.monotonic()
            for sample in active:
                sample.seconds += (now - step_began) / len(samples)
            step_began = now
            active = [sample for sample in active if sample.is_unfinished(self._end_tokens)]
            if not active:
                break
            self._decode_step(decoder, active, temperature)
        self.meter.add(tokens=_count_tokens(samples))
        return [self.completion(sample.tokens, sample.logprobs, sample.seconds) for sample in samples]

    def _make_decoder(self, requests: Sequence[Request]) -> Decoder:
        if _tree_size(requests) > self._tree_limit:
            return PaddedDecoder(self._model)
        return TreeDecoder(self._model, self._proposer.context_function if self._proposer else None)

    def _decode_step(self, decoder: Decoder, active: list[SampleInProgress], temperature: float) -> None:
        """Feed the model each sample's last token, with any guesses after it, and draw at least one more for each."""
        # Samples that are identical so far share their rows.
        identical = defaultdict(list)
        for sample in active:
            identical[sample.row, sample.tokens[-1]].append(sample)
        parents = [row for row, _ in identical]
        chains = [[token] for _, token in identical]
        if self._proposer and isinstance(decoder, TreeDecoder):
            distinct = [samples[0] for samples in identical.values()]
            proposals = self._proposer.propose(decoder, parents, [sample.prompt + sample.tokens for sample in distinct])
            for chain, proposal, sample in zip(chains, proposals, distinct, strict=True):
                chain += proposal[: sample.budget - len(sample.tokens) - 1]
        guesses: list[int | None] = []  # For each new row, the token that the next row assumes it will draw.
        for chain, samples in zip(chains, identical.values(), strict=True):
            for sample in samples:
                sample.row = len(guesses)
            guesses += [*chain[1:], None]
        tokens_before = _count_tokens(active)
        draw_tokens(active, decoder.advance(parents, chains), guesses, temperature, self._end_tokens)
        if self._proposer:
            drawn = _count_tokens(active) - tokens_before
            self.meter.add(verifications=len(active), accepted=drawn - len(active))


def apply_lora(layer: Any, update: LoraUpdate) -> Callable[[], object]:
    """Add a low-rank update to a layer, and return a function that removes it again."""
    down, up = update
    if layer.weight.dtype != torch.float32:
        # If it were merged into bfloat16 weights, most of a training step would be rounded away.
        def add_update(_layer: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
            return (output + inputs[0].float() @ down.T @ up.T).to(output.dtype)

        hook = layer.register_forward_hook(add_update)
        return lambda: hook.remove()
    original = layer.weight.data
    change = up @ down
    # GPT-2's layers store their weights transposed.
    layer.weight.data = original + (change if isinstance(layer, torch.nn.Linear) else change.T)
    return lambda: setattr(layer.weight, "data", original)


def _count_tokens(samples: list[SampleInProgress]) -> int:
    return sum(len(sample.tokens) for sample in samples)


def _tree_size(requests: Sequence[Request]) -> int:
    """Return the most tokens that these requests can put in a `TreeDecoder`."""
    return sum(len(request.prompt) + len(request.seeds) * request.budget for request in requests)


def _padded_size(requests: Sequence[Request]) -> int:
    """Return the most tokens that these requests can put in a `PaddedDecoder`."""
    width = max(len(request.prompt) + request.budget for request in requests)
    return width * sum(len(request.seeds) for request in requests)


def _split_into_batches(requests: Sequence[Request], tree_limit: int) -> Iterator[list[Request]]:
    """Split the requests, in order, into batches that keep the KV cache within its bound."""

    def fits(batch: list[Request]) -> bool:
        if _tree_size(batch) <= min(tree_limit, _TREE_TOKENS):
            return True
        return tree_limit == 0 and _padded_size(batch) <= _PADDED_TOKENS

    batch: list[Request] = []
    for request in requests:
        if batch and not fits([*batch, request]):
            yield batch
            batch = []
        batch.append(request)
    if batch:
        yield batch
