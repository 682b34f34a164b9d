"""Varies a literal: a number, a text, a flag or a container."""

from __future__ import annotations

import random
from typing import Any, NamedTuple

from .input_validity import ALIKE, NOISY, STRETCHED
from .string_mutators import StringMutator

_MAX_TEXT_LENGTH = 1500
_MAX_LIST_LENGTH = 40


class CodeConstants(NamedTuple):
    """The numbers and words in the changed code, at which its behaviour is likely to change."""

    numbers: list[float]
    words: list[str]


class ValueMutator:
    """Varies literals at random."""

    def __init__(self, constants: CodeConstants, rng: random.Random) -> None:
        self._constants = constants
        self._rng = rng
        self.strings = StringMutator(constants.words, rng)

    def near(self, value: Any, seen: list[Any], to_edge: bool) -> tuple[Any, int]:
        """Return a value near `value`, and the least distance that the kind of change implies.

        `seen` are the values that the same slot has had. With `to_edge`, the result is empty, zero, negated or None.
        """
        rng = self._rng
        if to_edge:
            return self._edge_value(value), ALIKE
        same_type = [known for known in seen if type(known) is type(value)] or [value]
        if isinstance(value, bool):
            flipped = not value
            return flipped, ALIKE if flipped in same_type else STRETCHED
        if isinstance(value, (int, float)):
            number = self._near_number(value, same_type)
            return _in_the_form_of(rng.choice(seen or [value]), number), ALIKE
        if isinstance(value, bytes):
            text, distance = self.near(value.decode("latin-1"), [known.decode("latin-1") for known in same_type], False)
            return text.encode("latin-1", "replace"), distance
        if isinstance(value, str) and len(value) <= _MAX_TEXT_LENGTH:
            strings = self.strings
            ways = [(strings.change_word, ALIKE), (strings.rearrange, STRETCHED), (strings.edit_token, NOISY)]
            way, distance = rng.choices(ways, [2, 1 if value.isalnum() else 6, 2])[0]
            return way(value, rng.choice(same_type)[:_MAX_TEXT_LENGTH]), distance
        if isinstance(value, (list, tuple)) and len(value) <= _MAX_LIST_LENGTH:
            return type(value)(self._vary_items(list(value), list(rng.choice(same_type)))), STRETCHED
        if isinstance(value, dict):
            return dict(self._vary_items(list(value.items()), list(rng.choice(same_type).items()))), STRETCHED
        return value, ALIKE

    def _edge_value(self, value: Any) -> Any:
        options: list[Any] = [None]
        if value is not None:
            options += [type(value)()] * 2
        if type(value) in (int, float):
            options += [-value] * 2
        return self._rng.choice(options)

    def _near_number(self, value: float, seen: list[float]) -> float:
        """Draw a number near the value, within the range seen, next to a constant of the code, or on another scale."""
        rng = self._rng
        low, high = min(seen), max(seen)
        if not max(abs(low), abs(high), abs(value)) < 1e200:
            return value
        constant = rng.choice(self._constants.numbers or [value])
        options = [value + 1, value - 1, value * 2, value / 2, value * rng.uniform(0.3, 1.7), rng.choice(seen) + 1]
        options += [rng.uniform(low, high) for _ in range(3)]
        options += [constant + step for step in (-1, 0, 0, 1)]
        options += [value + rng.randint(2, 12), value * 10 + 3, constant * rng.randint(2, 5), value + constant]
        scale = 10.0 ** rng.choice([-3, -2, -1, 1, 2, 3])
        options += [value * scale, value * scale * rng.choice([0.9999999, 0.999, 1.5]), value * 0.9999999]
        number = rng.choice(options)
        if low < 0 < high:
            number *= rng.choice([1, 1, -1])
        if isinstance(value, int):
            return int(number)
        digits = rng.choice([2, 3, 4, 8])
        return float(f"{number:.{digits}g}")

    def _vary_items(self, items: list[Any], others: list[Any]) -> list[Any]:
        """Drop, reorder or add items. `others` are the items of another value of the same slot."""
        rng = self._rng
        pool = items + others
        if not pool:
            return items
        index = rng.randrange(len(items) or 1)
        known_item = rng.choice(pool)
        new_items = [self._similar_item(rng.choice(pool)) for _ in range(rng.choice([1, 1, 2, 4]))]
        return rng.choice(
            [
                items[:index] + items[index + 1 :],
                items[index : index + 1],
                items[::-1],
                rng.sample(items, len(items)),
                [*items[:index], known_item, *items[index:]],
                [*items[:index], *new_items, *items[index:]],
                [*items, *new_items],
                items + others,
            ]
        )

    def _similar_item(self, item: Any) -> Any:
        """Return an item of the same shape, with each text and number in it changed a little."""
        if isinstance(item, (list, tuple)):
            return type(item)(map(self._similar_item, item))
        if isinstance(item, dict):
            return {key: self._similar_item(value) for key, value in item.items()}
        if isinstance(item, str):
            return self.strings.change_word(item, item)
        return item + self._rng.randint(1, 9) if type(item) in (int, float) else item


def _in_the_form_of(example: object, number: float) -> float | str:
    """Return the number as a text or as a float, if that is how another call gave the example."""
    if isinstance(example, str) and example.lstrip("-").replace(".", "", 1).isdigit():
        return str(number)
    return float(number) if isinstance(example, float) else number
