"""Sequence packing: laying a batch out as a few long sequences, in which a group's samples share their prompt.

This module only arranges lists. `logprobs` runs a model on a pack, and `pack_attention` keeps its samples apart.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from swe_flywheel.trainer.job_folder import Group, Sample


class PackSegment(NamedTuple):
    """A prompt or a reply, as indices into a pack's tokens."""

    indices: range
    prompt: range
    """The prompt that it also attends to. Empty if it is a prompt itself."""


class PackedSample(NamedTuple):
    """A sample, and the indices of its sampled tokens in a pack's `targets`."""

    sample: Sample
    targets: range


@dataclass
class Pack:
    """The input of one forward pass, and which of its outputs score which samples."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """Each token's position in its own sequence, where a reply follows its prompt."""
    segments: list[PackSegment] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    """The sampled tokens, which are the ones to score."""
    predictors: list[int] = field(default_factory=list)
    """For each target, the index of the token whose logits predict it."""
    samples: list[PackedSample] = field(default_factory=list)

    def is_one_sequence(self) -> bool:
        """Return whether it holds just a prompt and one reply, so that causal attention needs no mask."""
        return len(self.segments) <= 2

    def target_indices(self) -> list[int]:
        """Return the indices in `targets` of every sample's tokens in turn. Identical samples repeat the same ones."""
        return [index for packed in self.samples for index in packed.targets]

    def visible_from(self, index: int) -> tuple[range, range]:
        """Return the indices that the token at `index` attends to: its prompt, and its own segment up to itself."""
        segment = next(segment for segment in self.segments if index in segment.indices)
        return segment.prompt, range(segment.indices.start, index + 1)

    def add_prompt(self, prompt: list[int]) -> range:
        """Append a prompt, and return its indices."""
        return self._add_segment(prompt, range(0))

    def add_reply(self, prompt: range, identical: list[Sample]) -> None:
        """Append one copy of a reply, for all the `identical` samples, that follows the prompt at `prompt`."""
        sample = identical[0]
        first_target = len(self.targets)
        reply = self._add_segment(sample["tokens"][:-1], prompt)  # The last token predicts nothing.
        self.predictors += sampled_only(sample, [prompt[-1], *reply])
        self.targets += sampled_only(sample, sample["tokens"])
        self.samples += [PackedSample(copy, range(first_target, len(self.targets))) for copy in identical]

    def _add_segment(self, tokens: list[int], prompt: range) -> range:
        indices = range(len(self.tokens), len(self.tokens) + len(tokens))
        self.tokens += tokens
        self.positions += range(len(prompt), len(prompt) + len(tokens))
        self.segments.append(PackSegment(indices, prompt))
        return indices


def sampled_only(sample: Sample, values: list[int]) -> list[int]:
    """Given a value for each of a sample's tokens, keep those of the tokens that the policy sampled."""
    mask = sample.get("mask", [1] * len(values))
    return [value for value, is_sampled in zip(values, mask, strict=True) if is_sampled]


def pack_groups(groups: Iterable[Group], limit: int) -> Iterator[Pack]:
    """Lay the groups out in packs of at most `limit` tokens. A longer sequence gets a pack to itself."""
    pack = Pack()
    for group in groups:
        prompt = None  # Its indices, once this pack has the group's prompt.
        for identical in _identical_samples(group["samples"]):
            needed = len(identical[0]["tokens"]) - 1
            if not prompt:
                needed += len(group["prompt"])
            if pack.samples and len(pack.tokens) + needed > limit:
                yield pack
                pack = Pack()
                prompt = None
            prompt = prompt or pack.add_prompt(group["prompt"])
            pack.add_reply(prompt, identical)
    if pack.samples:
        yield pack


def _identical_samples(samples: list[Sample]) -> Iterable[list[Sample]]:
    """Group the samples that have the same tokens and mask, leaving out any with no sampled token."""
    by_content: dict[object, list[Sample]] = {}
    for sample in samples:
        if sampled_only(sample, sample["tokens"]):
            key = tuple(sample["tokens"]), tuple(sample.get("mask", ()))
            by_content.setdefault(key, []).append(sample)
    return by_content.values()


def packs_for_rank(packs: list[Pack], rank: int, ranks: int) -> list[Pack | None]:
    """Return one rank's share of the packs.

    The ranks run their passes in step, so each gets as many packs, of similar sizes. None fills a gap.
    """
    largest_first = sorted(packs, key=lambda pack: len(pack.tokens), reverse=True)
    padding = [None] * (-len(packs) % ranks)
    return [*largest_first, *padding][rank::ranks]
