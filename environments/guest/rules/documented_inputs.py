"""Reading what a docstring says that a function does not accept."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Literal

Trait = Literal["none", "zero", "negative", "positive", "empty", "non-ascii", "repeated", "unsorted"]

_NUMBER = r"(?<![\w.])(-?\d+(?:\.\d+)?)"
_RANGE = re.compile(rf"{_NUMBER}%? ?(?:and|to|through|\.\.\.?|-|\u2013|<=? ?\w+ ?<=?) ?(\d+(?:\.\d+)?)(?![\w-])")
_INTERVAL = re.compile(rf"(?:in|range|interval|within) `*[\[(]{_NUMBER}, ?{_NUMBER}[\])]")
_AT_MOST = re.compile(rf"(?:at most|up to|no more than|maximum(?: of)?|below|less than|<=?) {_NUMBER}")
_AT_LEAST = re.compile(rf"(?:at least|minimum(?: of)?|greater than|>=) {_NUMBER}")
_RULED_OUT_BY = {
    "negative": re.compile(r"non-?negative|positive|natural number|not be negative"),
    "zero": re.compile(r"positive|non-?zero"),
    "empty": re.compile(r"non-?empty|not be empty|at least one"),
    "unsorted": re.compile(r"(?<!un)sorted|ascending|increasing|in order"),
    "repeated": re.compile(r"unique|distinct|no duplicates"),
    "non-ascii": re.compile(r"ascii"),
}
"""The words by which a docstring rules out each trait."""


def prose_of(docstring: str) -> str:
    """Return a docstring on one line, in lower case and without its examples."""
    return " ".join(re.sub(r"(?s)>>>.*?(\n\s*\n|$)", "", docstring).lower().split())


def rules_out(description: str, trait: Trait) -> bool:
    """Say whether some prose has a word that rules a trait out."""
    return trait in _RULED_OUT_BY and bool(_RULED_OUT_BY[trait].search(description))


def ranges_in(description: str) -> list[tuple[float, float]]:
    """Find the ranges of numbers that some prose states."""
    infinity = float("inf")
    ranges = [
        (float(low), float(high)) for low, high in (*_RANGE.findall(description), *_INTERVAL.findall(description))
    ]
    ranges += [(-infinity, float(high)) for high in _AT_MOST.findall(description)]
    ranges += [(float(low), infinity) for low in _AT_LEAST.findall(description)]
    return ranges


def conflicts_with(description: str, value: object) -> Iterator[str]:
    """Name each thing that the prose says, of any of a function's parameters, and that a value goes against."""
    yield from (trait for trait in traits_of(value) if rules_out(description, trait))
    if isinstance(value, (int, float)) and is_number(value):
        yield from (f"{low} to {high}" for low, high in ranges_in(description) if not low <= value <= high)


def is_number(value: object) -> bool:
    """Say whether a value is a plain number, and no truth value."""
    return type(value) in (int, float)


def traits_of(value: Any) -> Iterator[Trait]:
    """Yield the properties of a literal that a function might not expect."""
    if value is None:
        yield "none"
    elif is_number(value):
        if value == 0:
            yield "zero"
        else:
            yield "negative" if value < 0 else "positive"
    elif isinstance(value, (str, bytes, list, tuple, set, dict)) and not value:
        yield "empty"
    elif isinstance(value, (str, bytes)):
        if not value.isascii():
            yield "non-ascii"
        if not value.strip():
            yield "empty"
    elif isinstance(value, (list, tuple)):
        if len(set(map(repr, value))) < len(value):
            yield "repeated"
        is_sortable = all(map(is_number, value)) or all(isinstance(item, str) for item in value)
        if is_sortable and list(value) != sorted(value):
            yield "unsorted"
