"""Values near a literal. Each comes with how far it strays, as far as its own shape shows."""

from __future__ import annotations

import random
from typing import Any, NamedTuple

from .input_validity import ALIKE, NOISY, STRETCHED
from .string_mutators import Texts

_LONGEST_TEXT, _LONGEST_LIST = 1500, 40


class Material(NamedTuple):
    """What the changed code compares with and spells out."""

    numbers: list[float]
    words: list[str]


class Values:
    def __init__(self, material: Material, chance: random.Random) -> None:
        self._material, self._chance = material, chance
        self.texts = Texts(material.words, chance)

    def near(self, value: Any, seen: list[Any], edgy: bool) -> tuple[Any, int]:
        """`seen` are the values that the same slot has had."""
        chance = self._chance
        if edgy:
            emptied = [type(value)()] if value is not None else []
            return chance.choice([None, *emptied * 2, *([-value] * 2 if type(value) in (int, float) else [])]), ALIKE
        others = [one for one in seen if type(one) is type(value)] or [value]
        if isinstance(value, bool):
            return not value, ALIKE if (not value) in others else STRETCHED
        if isinstance(value, (int, float)):
            return self._dressed(self._number(value, others), chance.choice(seen or [value])), ALIKE
        if isinstance(value, bytes):
            text, distance = self.near(value.decode("latin-1"), [one.decode("latin-1") for one in others], False)
            return text.encode("latin-1", "replace"), distance
        if isinstance(value, str) and len(value) <= _LONGEST_TEXT:
            ways = [(self.texts.reworded, ALIKE), (self.texts.rearranged, STRETCHED), (self.texts.retouched, NOISY)]
            way, distance = chance.choices(ways, [2, 1 if value.isalnum() else 6, 2])[0]
            return way(value, chance.choice(others)[:_LONGEST_TEXT]), distance
        if isinstance(value, (list, tuple)) and len(value) <= _LONGEST_LIST:
            return type(value)(self._items(list(value), list(chance.choice(others)))), STRETCHED
        if isinstance(value, dict):
            return dict(self._items(list(value.items()), list(chance.choice(others).items()))), STRETCHED
        return value, ALIKE

    def _number(self, value: float, seen: list[float]) -> float:
        chance, low, high = self._chance, min(seen), max(seen)
        if not max(abs(low), abs(high), abs(value)) < 1e200:
            return value
        turning = chance.choice(self._material.numbers or [value])
        near = [value + 1, value - 1, value * 2, value / 2, value * chance.uniform(0.3, 1.7), chance.choice(seen) + 1]
        near += [chance.uniform(low, high) for _ in range(3)] + [turning + step for step in (-1, 0, 0, 1)]
        near += [value + chance.randint(2, 12), value * 10 + 3, turning * chance.randint(2, 5), value + turning]
        scale = 10.0 ** chance.choice([-3, -2, -1, 1, 2, 3])
        near += [value * scale, value * scale * chance.choice([0.9999999, 0.999, 1.5]), value * 0.9999999]
        number = chance.choice(near) * (chance.choice([1, 1, -1]) if low < 0 < high else 1)
        return int(number) if isinstance(value, int) else float(f"{number:.{chance.choice([2, 3, 4, 8])}g}")

    def _dressed(self, number: float, model: Any) -> Any:
        """As text or as a float, where another call gave it so."""
        if isinstance(model, str) and model.lstrip("-").replace(".", "", 1).isdigit():
            return str(number)
        return float(number) if isinstance(model, float) else number

    def _items(self, items: list[Any], others: list[Any]) -> list[Any]:
        chance = self._chance
        if not (pool := items + others):
            return items
        place, item = chance.randrange(len(items) or 1), chance.choice(pool)
        fresh = [self._like(chance.choice(pool)) for _ in range(chance.choice([1, 1, 2, 4]))]
        return chance.choice(
            [
                items[:place] + items[place + 1 :],
                items[place : place + 1],
                items[::-1],
                chance.sample(items, len(items)),
                [*items[:place], item, *items[place:]],
                [*items[:place], *fresh, *items[place:]],
                [*items, *fresh],
                items + others,
            ]
        )

    def _like(self, item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            return type(item)(map(self._like, item))
        if isinstance(item, dict):
            return {key: self._like(one) for key, one in item.items()}
        if isinstance(item, str):
            return self.texts.reworded(item, item)
        return item + self._chance.randint(1, 9) if type(item) in (int, float) else item
