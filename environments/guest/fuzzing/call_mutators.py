"""New calls from known ones: another argument, another option, or another step on the same object."""

from __future__ import annotations

import itertools
import random
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from .call_parts import NO_VALUE, ObjectStep, Part, Snippet
from .input_validity import ALIKE, STRETCHED, Contracts
from .string_mutators import TOKEN, with_word
from .value_mutators import Material, Values

_LONGEST_CALL, _FROM_TARGETS = 4000, 0.4
_CONSTANTS, _PLACES = 12, 4


class Variations:
    def __init__(
        self,
        seeds: Sequence[Snippet],
        targets: Collection[Snippet],
        contracts: Contracts,
        material: Material,
        chance: random.Random,
    ) -> None:
        """What the `targets` among the seeds pass is borrowed most, so that the change meets other tests' inputs."""
        self._contracts, self._material, self._chance = contracts, material, chance
        self._values = Values(material, chance)
        self._pools: dict[object, dict[str, tuple[Part, Snippet]]] = defaultdict(dict)
        self._keywords: dict[str, dict[str, None]] = defaultdict(dict)
        self._steps: dict[str, list[tuple[ObjectStep, Snippet]]] = defaultdict(list)
        for seed in seeds:
            self._learn(seed, seed in targets)

    def _learn(self, seed: Snippet, is_target: bool) -> None:
        for part in (part for part in seed.parts if part.portable):
            for key in itertools.product(self._keys(part), {False, is_target}):
                self._pools[key].setdefault(seed.text(part.start, part.end), (part, seed))
            for callee in (part.slot[0], *(["*"] if is_target else [])):
                name = self._contracts.name(*part.slot[:2])
                self._keywords[callee].update({name: None} if part.slot[1].isidentifier() else {})
        makers = seed.makers()
        for step in seed.steps():
            if step.variable in makers:
                self._steps[makers[step.variable]].append((step, seed))

    def _keys(self, part: Part) -> list[object]:
        """The same place; anywhere in the same argument; a parameter of the same name."""
        name = self._contracts.name(*part.slot[:2])
        return [part.slot, (*part.slot[:2], ...), *([name] if len(part.slot) == 2 and name.isidentifier() else [])]

    def _donation(self, key: object) -> tuple[str, Part, Snippet] | None:
        of_targets = self._pools.get((key, True)) if self._chance.random() < _FROM_TARGETS else None
        if not (pool := of_targets or self._pools.get((key, False))):
            return None
        text = self._chance.choice(list(pool))
        return (text, *pool[text])

    def given_as(self, parameter: str) -> str:
        """A literal that some seed passes for a parameter of this name, if there is one."""
        donated = self._donation(parameter)
        return donated[0] if donated and donated[1].value is not NO_VALUE else ""

    def vary(self, snippet: Snippet, edgy: bool = False) -> tuple[Snippet, int] | None:
        """A variation and its distance, if the draw gives one. With `edgy`, a value becomes empty, zero or None."""
        ways = [self._literal, self._renamed, self._borrowed, self._option, self._sequence]
        way = self._chance.choices(ways, [10, 1, 4, 3, 3 if snippet.statements else 0.3])[0]
        code, distance = self._literal(snippet, True) if edgy else way(snippet)
        return self._measured(snippet, code, distance)

    def with_constants(self, snippet: Snippet) -> Iterator[tuple[Snippet, int]]:
        """Each of the code's first constants in each place that takes its type, and then the numbers beside them."""
        numbers, words = self._material.numbers[:_CONSTANTS], self._material.words[:_CONSTANTS]
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(map(repr, numbers), map(repr, words))))
        for text in (*in_turn, *(repr(number + step) for number in numbers for step in (-1, 1))):
            kinds = (str,) if text[0] in "'\"" else (int, float) if text.lstrip("-").isdigit() else (float,)
            for part in [part for part in snippet.parts if type(part.value) in kinds][-_PLACES:]:
                distance = STRETCHED if kinds[0] is str else ALIKE
                if varied := self._measured(snippet, snippet.replaced((part.start, part.end, text)), distance):
                    yield varied

    def _measured(self, snippet: Snippet, code: str, distance: int) -> tuple[Snippet, int] | None:
        if not code or code == snippet.code or len(code) > _LONGEST_CALL:
            return None
        try:
            varied = Snippet(code)
        except (SyntaxError, ValueError, RecursionError):
            return None
        return varied, max(distance, self._contracts.distance(varied))

    def _literal(self, snippet: Snippet, edgy: bool = False) -> tuple[str, int]:
        if not (literals := [part for part in snippet.parts if part.value is not NO_VALUE]):
            return "", ALIKE
        part = self._chance.choices(literals, list(map(_weight, literals)))[0]
        seen, donated = self._contracts.seen.get(part.slot, []), self._donation(self._chance.choice(self._keys(part)))
        is_text = donated and isinstance(donated[1].value, str) and isinstance(part.value, str)
        value, distance = self._values.near(part.value, [donated[1].value] if donated and is_text else seen, edgy)
        return snippet.replaced((part.start, part.end, repr(value))), distance

    def _renamed(self, snippet: Snippet) -> tuple[str, int]:
        """One word, in every string that has it."""
        texts = [part for part in snippet.parts if isinstance(part.value, str)]
        if not (words := [word for part in texts for word in TOKEN.findall(part.value) if word.isalnum()]):
            return "", ALIKE
        fresh = self._values.texts.word_like(word := self._chance.choice(words))
        edits = [(part.start, part.end, repr(with_word(part.value, word, fresh))) for part in texts]
        return snippet.replaced(*edits), ALIKE

    def _borrowed(self, snippet: Snippet) -> tuple[str, int]:
        """An argument, or a part of one, that another call gave."""
        part = self._chance.choice(snippet.parts) if snippet.parts else None
        if not (part and (donated := self._donation(self._chance.choice(self._keys(part))))):
            return "", ALIKE
        text, given, donor = donated
        # Only where data is nested already may it nest deeper.
        if len(given.slot) != len(part.slot) and not (len(part.slot) > 2 and self._nests(part.slot[:2])):
            return "", ALIKE
        code = _importing(snippet.replaced((part.start, part.end, text)), text, donor)
        return code, ALIKE if given.slot == part.slot else STRETCHED

    def _nests(self, argument: tuple[str, ...]) -> bool:
        return any(len(part.slot) > 3 for part, _ in self._pools[(*argument, ...), False].values())

    def _option(self, snippet: Snippet) -> tuple[str, int]:
        """A keyword that another call gave, or a parameter that no call sets."""
        if not (sites := [site for site in snippet.sites if site.callee in self._contracts.signatures]):
            return "", ALIKE
        chance, site = self._chance, self._chance.choice(sites)
        names, defaults, _, takes_any = self._contracts.signatures[site.callee]
        given = {*site.arguments, *names[: sum(map(str.isdigit, site.arguments))]}
        of_targets = [name for name in self._keywords["*"] if (takes_any or name in names) and name not in given]
        free = [name for name in {**self._keywords[site.callee], **defaults} if name not in given]
        if not (free := of_targets if of_targets and chance.random() < 0.6 else free):
            return "", ALIKE
        name = chance.choice(free)
        text, _, donor = self._donation(name) or (self._instead_of(defaults.get(name)), None, snippet)
        code = snippet.replaced((site.end, site.end, f"{', ' if site.arguments else ''}{name}={text}"))
        return _importing(code, text, donor) if text else "", STRETCHED

    def _instead_of(self, default: Any) -> str:
        if type(default) in (bool, int, float):
            return repr(not default if isinstance(default, bool) else default + self._chance.choice([1, 2]))
        words = [word for word in self._material.words if word.isidentifier()]
        return repr(self._chance.choice(words)) if isinstance(default, str) and default in words else ""

    def _sequence(self, snippet: Snippet) -> tuple[str, int]:
        chance, makers, (start, _) = self._chance, snippet.makers(), snippet.last
        known = [(name, *pair) for name, maker in makers.items() for pair in self._steps.get(maker, [])]
        if known and chance.random() < 0.7:
            name, step, donor = chance.choice(known)
            text = re.sub(rf"(?<![\w.'\"]){step.variable}\b", name, step.text)
            if step.is_expression and chance.random() < 0.5:
                return _importing(f"{snippet.code}\n{text}", text, donor), STRETCHED
            place = chance.choice([start, *(one.start for one in snippet.steps() if one.variable == name)])
            return _importing(snippet.replaced((place, place, f"{text}\n")), text, donor), STRETCHED
        if snippet.statements and chance.random() < 0.6:
            first, end = chance.choice(snippet.statements)
            return snippet.replaced((first, end + 1, chance.choice(["", snippet.text(first, end + 1) * 2]))), STRETCHED
        # What a call leaves behind shows in the next one.
        earlier, _ = self._literal(snippet)
        same_start = earlier and earlier.startswith(snippet.text(0, start)) and chance.random() < 0.5
        return f"{earlier if same_start else snippet.code}\n{snippet.text(start, None)}", STRETCHED


def _weight(part: Part) -> float:
    """A long text has more ways to differ than a flag has."""
    if isinstance(part.value, (str, bytes)):
        return min(6, 1 + len(part.value) / 4)
    return 0.1 if part.value is None else 0.5 if isinstance(part.value, bool) else 2


def _importing(code: str, text: str, donor: Snippet) -> str:
    """`code` with those of the donor's imports that `text` uses."""
    words, lines = set(re.findall(r"\w+", text)), code.splitlines()
    needed = (line for line in donor.imports if not words.isdisjoint(re.findall(r"\w+", line.partition("import ")[2])))
    return "\n".join([*(line for line in needed if line not in lines), code])
