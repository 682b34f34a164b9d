"""Laying a batch's groups out as a few long sequences, in which a prompt is read once for all its samples. Pure."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from swe_flywheel.trainer.job_folder import Group, Sample


@dataclass
class Pack:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    pieces: list[tuple[range, range]] = field(default_factory=list)
    """Each run of tokens, with the prompt that it may also attend to."""
    readers: list[int] = field(default_factory=list)
    """For each token that is scored, the place whose logits predict it."""
    targets: list[int] = field(default_factory=list)
    rows: list[tuple[Sample, range]] = field(default_factory=list)
    """Each sample, and where its sampled tokens are among `targets`."""

    def is_plain(self) -> bool:
        """It holds one sequence, so causal attention needs no mask."""
        return len(self.pieces) <= 2

    def seen_from(self, place: int) -> tuple[range, range]:
        own, prompt = next(piece for piece in self.pieces if place in piece[0])
        return prompt, range(own.start, place + 1)

    def add_prompt(self, prompt: list[int]) -> range:
        return self._append(prompt, range(0))

    def add_reply(self, prompt: range, alike: list[Sample]) -> None:
        tokens, first = alike[0]["tokens"], len(self.targets)
        readers = [prompt[-1], *self._append(tokens[:-1], prompt)]
        self.readers += sampled_only(alike[0], readers)
        self.targets += sampled_only(alike[0], tokens)
        self.rows += [(sample, range(first, len(self.targets))) for sample in alike]

    def _append(self, tokens: list[int], prompt: range) -> range:
        places = range(len(self.tokens), len(self.tokens) + len(tokens))
        self.tokens += tokens
        self.positions += range(len(prompt), len(prompt) + len(tokens))
        self.pieces.append((places, prompt))
        return places


def sampled_only(sample: Sample, values: list[int]) -> list[int]:
    """Of one value for each token, those for the tokens that the policy chose."""
    return [value for value, kept in zip(values, sample.get("mask", [1] * len(values)), strict=True) if kept]


def packs(groups: Iterable[Group], limit: int) -> Iterator[Pack]:
    """None has more than `limit` tokens, unless it holds a single sequence."""
    pack = Pack()
    for group in groups:
        prompt = None
        for alike in _alike(group["samples"]):
            more = len(alike[0]["tokens"]) - 1 + (0 if prompt else len(group["prompt"]))
            if pack.rows and len(pack.tokens) + more > limit:
                yield pack
                pack, prompt = Pack(), None
            prompt = prompt or pack.add_prompt(group["prompt"])
            pack.add_reply(prompt, alike)
    if pack.rows:
        yield pack


def _alike(samples: list[Sample]) -> Iterable[list[Sample]]:
    found: dict[object, list[Sample]] = {}
    for sample in samples:
        if sampled_only(sample, sample["tokens"]):
            found.setdefault((tuple(sample["tokens"]), tuple(sample.get("mask", ()))), []).append(sample)
    return found.values()


def share_of(every: list[Pack], rank: int, ranks: int) -> list[Pack | None]:
    """Ranks step together, so each gets as many, of like size. None is a turn with nothing to do."""
    by_size = sorted(every, key=lambda pack: -len(pack.tokens))
    return [*by_size, *[None] * (-len(every) % ranks)][rank::ranks]
