"""Makes new calls from known ones: with another argument, another option, or another step on the same object."""

from __future__ import annotations

import itertools
import random
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from .call_parts import NO_VALUE, ArgumentPart, ObjectStep, Slot, Snippet
from .input_validity import ALIKE, STRETCHED, InputContracts
from .string_mutators import TOKEN, replace_word
from .value_mutators import CodeConstants, ValueMutator

_MAX_CALL_LENGTH = 4000
_SHARE_FROM_TARGETS = 0.4
_CONSTANTS_TRIED = 12
_PLACES_PER_CONSTANT = 4
_NO_CHANGE = ("", ALIKE)
"""What a way of varying returns in place of new code and its least distance, if it does not apply."""


class Variation(NamedTuple):
    """A new call, and how far it strays from the tests."""

    snippet: Snippet
    distance: int


class _Borrowable(NamedTuple):
    """An argument of a seed, or a part of one, that another call can use."""

    text: str
    part: ArgumentPart
    seed: Snippet


class CallMutator:
    """Varies calls at random, with the arguments and steps that it has learned from the seeds."""

    def __init__(
        self,
        seeds: Sequence[Snippet],
        targets: Collection[Snippet],
        contracts: InputContracts,
        constants: CodeConstants,
        rng: random.Random,
    ) -> None:
        """What the `targets` among the seeds pass is borrowed most, so that the change meets other tests' inputs."""
        self._contracts = contracts
        self._constants = constants
        self._rng = rng
        self._values = ValueMutator(constants, rng)
        self._pools: dict[Hashable, dict[str, _Borrowable]] = defaultdict(dict)
        self._target_pools: dict[Hashable, dict[str, _Borrowable]] = defaultdict(dict)
        self._keywords: dict[str, dict[str, None]] = defaultdict(dict)
        self._target_keywords: dict[str, None] = {}
        self._steps_by_constructor: dict[str, list[tuple[ObjectStep, Snippet]]] = defaultdict(list)
        for seed in seeds:
            self._learn(seed, is_target=seed in targets)

    def vary(self, snippet: Snippet, to_edge: bool = False) -> Variation | None:
        """Change a call in one random way, or return None if the way that is drawn gives nothing new.

        With `to_edge`, one literal becomes empty, zero, negative or None.
        """
        ways = [self._change_literal, self._rename_word, self._borrow_argument, self._add_keyword, self._change_steps]
        (way,) = self._rng.choices(ways, [10, 1, 4, 3, 3 if snippet.statements else 0.3])
        code, distance = self._change_literal(snippet, to_edge=True) if to_edge else way(snippet)
        return self._as_variation(snippet, code, distance)

    def with_constants(self, snippet: Snippet) -> Iterator[Variation]:
        """Put each of the code's first constants in the places that take its type, then the numbers next to them."""
        numbers = self._constants.numbers[:_CONSTANTS_TRIED]
        words = self._constants.words[:_CONSTANTS_TRIED]
        pairs = itertools.zip_longest(map(repr, numbers), map(repr, words))
        literals = [text for pair in pairs for text in pair if text]
        literals += [repr(number + step) for number in numbers for step in (-1, 1)]
        for text in literals:
            types = _types_replaceable_by(text)
            distance = STRETCHED if str in types else ALIKE
            for part in [part for part in snippet.parts if type(part.value) in types][-_PLACES_PER_CONSTANT:]:
                variation = self._as_variation(snippet, snippet.replaced((part.start, part.end, text)), distance)
                if variation:
                    yield variation

    def known_literal(self, parameter: str) -> str:
        """Draw what some seed passes for a parameter of this name. Empty if there is none, or it is not a literal."""
        borrowed = self._borrow(parameter)
        return borrowed.text if borrowed and borrowed.part.value is not NO_VALUE else ""

    def _learn(self, seed: Snippet, is_target: bool) -> None:
        """Note the arguments, keywords and steps of a seed that other calls can borrow."""
        for part in seed.parts:
            if not part.portable:
                continue
            borrowable = _Borrowable(seed.text(part.start, part.end), part, seed)
            for key in self._pool_keys(part):
                self._pools[key].setdefault(borrowable.text, borrowable)
                if is_target:
                    self._target_pools[key].setdefault(borrowable.text, borrowable)
            callee, position = part.slot[:2]
            if position.isidentifier():
                self._keywords[callee][position] = None
                if is_target:
                    self._target_keywords[position] = None
        constructors = seed.constructors()
        for step in seed.steps():
            if step.variable in constructors:
                self._steps_by_constructor[constructors[step.variable]].append((step, seed))

    def _pool_keys(self, part: ArgumentPart) -> list[Hashable]:
        """List the pools that a part belongs to: its slot, its whole argument, and its parameter's name."""
        keys: list[Hashable] = [part.slot, _anywhere_in_argument(part.slot)]
        name = self._contracts.parameter_name(*part.slot[:2])
        if not part.is_nested and name.isidentifier():
            keys.append(name)
        return keys

    def _borrow(self, key: Hashable) -> _Borrowable | None:
        """Draw something from the pool of this key, at times only from what the target tests passed."""
        prefers_targets = self._rng.random() < _SHARE_FROM_TARGETS
        pool = (prefers_targets and self._target_pools.get(key)) or self._pools.get(key)
        return self._rng.choice(list(pool.values())) if pool else None

    def _borrow_for(self, part: ArgumentPart) -> _Borrowable | None:
        return self._borrow(self._rng.choice(self._pool_keys(part)))

    def _as_variation(self, original: Snippet, code: str, least_distance: int) -> Variation | None:
        """Parse and rate new code. Return None if it is empty, unchanged, too long or invalid."""
        if not code or code == original.code or len(code) > _MAX_CALL_LENGTH:
            return None
        try:
            snippet = Snippet(code)
        except (SyntaxError, ValueError, RecursionError):
            return None
        return Variation(snippet, max(least_distance, self._contracts.distance(snippet)))

    def _change_literal(self, snippet: Snippet, to_edge: bool = False) -> tuple[str, int]:
        """Replace one literal by a value near it."""
        literals = [part for part in snippet.parts if part.value is not NO_VALUE]
        if not literals:
            return _NO_CHANGE
        (part,) = self._rng.choices(literals, list(map(_weight, literals)))
        examples = self._contracts.seen.get(part.slot, [])
        borrowed = self._borrow_for(part)
        if borrowed and isinstance(borrowed.part.value, str) and isinstance(part.value, str):
            examples = [borrowed.part.value]
        value, distance = self._values.near(part.value, examples, to_edge)
        return snippet.replaced((part.start, part.end, repr(value))), distance

    def _rename_word(self, snippet: Snippet) -> tuple[str, int]:
        """Replace one word in every string that has it."""
        texts = [part for part in snippet.parts if isinstance(part.value, str)]
        words = [word for part in texts for word in TOKEN.findall(part.value) if word.isalnum()]
        if not words:
            return _NO_CHANGE
        word = self._rng.choice(words)
        new_word = self._values.strings.word_like(word)
        edits = [(part.start, part.end, repr(replace_word(part.value, word, new_word))) for part in texts]
        return snippet.replaced(*edits), ALIKE

    def _borrow_argument(self, snippet: Snippet) -> tuple[str, int]:
        """Replace an argument, or a part of one, by what another call passed."""
        if not snippet.parts:
            return _NO_CHANGE
        part = self._rng.choice(snippet.parts)
        borrowed = self._borrow_for(part)
        if not borrowed:
            return _NO_CHANGE
        # Only where data is nested already may it nest deeper.
        if len(borrowed.part.slot) != len(part.slot) and not (part.is_nested and self._holds_nested_data(part.slot)):
            return _NO_CHANGE
        code = _with_imports(snippet.replaced((part.start, part.end, borrowed.text)), borrowed.text, borrowed.seed)
        return code, ALIKE if borrowed.part.slot == part.slot else STRETCHED

    def _holds_nested_data(self, slot: Slot) -> bool:
        """Tell whether some seed has a container within a container in the argument of this slot."""
        return any(len(known.part.slot) > 3 for known in self._pools[_anywhere_in_argument(slot)].values())

    def _add_keyword(self, snippet: Snippet) -> tuple[str, int]:
        """Add a keyword argument that another call passed, or set a parameter that has a default."""
        rng = self._rng
        sites = [site for site in snippet.sites if site.callee in self._contracts.signatures]
        if not sites:
            return _NO_CHANGE
        site = rng.choice(sites)
        parameters, defaults, _, takes_any_keyword = self._contracts.signatures[site.callee]
        positional_count = sum(map(str.isdigit, site.arguments))
        passed = {*site.arguments, *parameters[:positional_count]}
        accepted = [name for name in self._target_keywords if takes_any_keyword or name in parameters]
        unused = [name for name in accepted if name not in passed]
        if not (unused and rng.random() < 0.6):
            unused = [name for name in {**self._keywords[site.callee], **defaults} if name not in passed]
        if not unused:
            return _NO_CHANGE
        name = rng.choice(unused)
        borrowed = self._borrow(name)
        text = borrowed.text if borrowed else self._other_than_default(defaults.get(name))
        if not text:
            return _NO_CHANGE
        comma = ", " if site.arguments else ""
        code = snippet.replaced((site.end, site.end, f"{comma}{name}={text}"))
        return _with_imports(code, text, borrowed.seed if borrowed else snippet), STRETCHED

    def _other_than_default(self, default: Any) -> str:
        """Return a literal to pass in place of a flag's, a number's or an option's default. Empty for any other."""
        if type(default) is bool:
            return repr(not default)
        if type(default) in (int, float):
            return repr(default + self._rng.choice([1, 2]))
        words = [word for word in self._constants.words if word.isidentifier()]
        return repr(self._rng.choice(words)) if isinstance(default, str) and default in words else ""

    def _change_steps(self, snippet: Snippet) -> tuple[str, int]:
        """Add a step that another call took on a similar object, drop or repeat a statement, or make a second call."""
        rng = self._rng
        known_steps = [
            (variable, step, seed)
            for variable, constructor in snippet.constructors().items()
            for step, seed in self._steps_by_constructor.get(constructor, [])
        ]
        if known_steps and rng.random() < 0.7:
            return self._with_step(snippet, *rng.choice(known_steps)), STRETCHED
        if snippet.statements and rng.random() < 0.6:
            start, end = rng.choice(snippet.statements)
            dropped_or_doubled = rng.choice(["", snippet.text(start, end + 1) * 2])
            return snippet.replaced((start, end + 1, dropped_or_doubled)), STRETCHED
        # What a call leaves behind shows in the next one.
        varied, _ = self._change_literal(snippet)
        has_same_set_up = varied and varied.startswith(snippet.text(0, snippet.last_start))
        first_call = varied if has_same_set_up and rng.random() < 0.5 else snippet.code
        return f"{first_call}\n{snippet.text(snippet.last_start, None)}", STRETCHED

    def _with_step(self, snippet: Snippet, variable: str, step: ObjectStep, seed: Snippet) -> str:
        """Apply a seed's step to one of the snippet's variables, as the new last expression or before another step."""
        text = re.sub(rf"(?<![\w.'\"]){step.variable}\b", variable, step.text)
        if step.is_expression and self._rng.random() < 0.5:
            return _with_imports(f"{snippet.code}\n{text}", text, seed)
        starts = [other.start for other in snippet.steps() if other.variable == variable]
        start = self._rng.choice([snippet.last_start, *starts])
        return _with_imports(snippet.replaced((start, start, f"{text}\n")), text, seed)


def _anywhere_in_argument(slot: Slot) -> Hashable:
    return (*slot[:2], ...)


def _types_replaceable_by(literal: str) -> tuple[type, ...]:
    if literal[0] in "'\"":
        return (str,)
    return (int, float) if literal.lstrip("-").isdigit() else (float,)


def _weight(part: ArgumentPart) -> float:
    """Return how often to vary a literal. A long text has more ways to differ than a flag has."""
    if isinstance(part.value, (str, bytes)):
        return min(6, 1 + len(part.value) / 4)
    if part.value is None:
        return 0.1
    return 0.5 if isinstance(part.value, bool) else 2


def _with_imports(code: str, borrowed_text: str, seed: Snippet) -> str:
    """Put before `code` those imports of a seed that the text borrowed from it uses."""
    words = set(re.findall(r"\w+", borrowed_text))
    needed = [line for line in seed.imports if not words.isdisjoint(re.findall(r"\w+", line.partition("import ")[2]))]
    present = code.splitlines()
    return "\n".join([*(line for line in needed if line not in present), code])
