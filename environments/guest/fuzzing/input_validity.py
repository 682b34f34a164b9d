"""How far an input strays from those that the tests and the docs use."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .call_parts import NO_VALUE, CallSite, Part, Snippet

RECORDED, ALIKE, STRETCHED, NOISY, EDGE, OUTSIDE = range(6)
"""As a test or a doc has it; of the same shape; of their parts, put together anew; a text that may be malformed;
zero, negative, empty or None where no test has that; and against what the docs or the parameters' names say."""

_NUMBER = r"(?<![\w.])(-?\d+(?:\.\d+)?)"
_RANGE = re.compile(rf"{_NUMBER}%? ?(?:and|to|through|\.\.\.?|-|\u2013|<=? ?\w+ ?<=?) ?(\d+(?:\.\d+)?)(?![\w-])")
_INTERVAL = re.compile(rf"(?:in|range|interval|within) `*[\[(]{_NUMBER}, ?{_NUMBER}[\])]")
_AT_MOST = re.compile(rf"(?:at most|up to|no more than|maximum(?: of)?|below|less than|<=?) {_NUMBER}")
_AT_LEAST = re.compile(rf"(?:at least|minimum(?: of)?|greater than|>=) {_NUMBER}")
_LOWER = re.compile(r"(^|_)(lo|low|lower|min|minimum|start|begin|first|left|floor|since)(_|$|val)")
_UPPER = re.compile(r"(^|_)(hi|high|upper|max|maximum|stop|end|last|right|ceiling|cap|until)(_|$|val)")
_STATED = {
    "negative": re.compile(r"non-?negative|positive|natural number|not be negative"),
    "zero": re.compile(r"positive|non-?zero"),
    "empty": re.compile(r"non-?empty|not be empty|at least one"),
    "unsorted": re.compile(r"(?<!un)sorted|ascending|increasing|in order"),
    "repeated": re.compile(r"unique|distinct|no duplicates"),
    "non-ascii": re.compile(r"ascii"),
}
_EDGES = {"zero", "negative", "empty", "none"}
_TELLING_CALLS = 3


class Signature(NamedTuple):
    parameters: list[str]
    defaults: dict[str, Any]
    doc: str
    """In lower case, without its examples."""
    takes_any: bool = False


class Contracts:
    def __init__(
        self,
        seeds: Iterable[Snippet],
        signatures: Mapping[str, Signature],
        options: Collection[str],
        zero: bool = False,
    ) -> None:
        """`options` are the strings that the code spells out. With `zero`, it compares a variable with zero."""
        self.signatures, self._options, self._zero = signatures, options, zero
        self.seen: dict[tuple[str, ...], list[Any]] = defaultdict(list)
        self._traits: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self._orders: dict[tuple[str, ...], set[tuple[float, float]]] = defaultdict(set)
        for seed in seeds:
            for part in seed.parts:
                if part.value is not NO_VALUE and len(self.seen[part.slot]) < 200:
                    self.seen[part.slot].append(part.value)
                self._traits[_level(part)].update(_traits(part.value))
            for site in seed.sites:
                for pair, values in _pairs(site, _is_number):
                    self._orders[pair].add(values)

    def distance(self, snippet: Snippet) -> int:
        return max([ALIKE, *map(self._of_part, snippet.parts), *(n for s in snippet.sites for n in self._of_site(s))])

    def _of_part(self, part: Part) -> int:
        value, seen = part.value, self.seen.get(part.slot, [])
        if value is NO_VALUE or any(type(one) is type(value) and one == value for one in seen):
            return ALIKE
        said = f"{self._doc(part.slot[0])} {self.name(*part.slot[:2])}"
        inside = len(part.slot) > 2
        new = set(_traits(value)) - self._traits[_level(part)]
        if any(trait in _STATED and _STATED[trait].search(said) for trait in new):
            return OUTSIDE
        alike = [one for one in seen if _is_number(one)] if _is_number(value) else []
        if alike and not all(low <= value <= high for low, high in _bounds(said, alike)):
            return OUTSIDE
        takes_options = seen and all(isinstance(one, str) and one in self._options for one in seen)
        new_edges = new & _EDGES - (
            {"zero"} if inside or self._zero else set()
        )  # Among other data, a zero is ordinary.
        # A key is a name, whatever the values beside it are.
        odd_key = part.slot[-1] == "key" and not (value and any(type(one) is type(value) for one in seen or [""]))
        if odd_key or new_edges or (takes_options and isinstance(value, str) and value not in self._options):
            return EDGE
        return STRETCHED if new or (alike and not min(alike) <= value <= max(alike)) else ALIKE

    def _of_site(self, site: CallSite) -> Iterator[int]:
        for pair, (one, other) in _pairs(site, _is_number):
            known = self._orders.get(pair)
            if known and one != other and all((a < b) != (one < other) or a == b for a, b in known):
                names = [self.name(site.callee, place) for place in pair[1:]]
                if any(_LOWER.search(a) and _UPPER.search(b) for a, b in (names, names[::-1])):
                    yield OUTSIDE
                yield EDGE if len(known) >= _TELLING_CALLS else STRETCHED
        for (callee, *places), (one, other) in _pairs(site, lambda value: isinstance(value, (list, tuple))):
            lengths = ([len(v) for v in self.seen[callee, place] if isinstance(v, (list, tuple))] for place in places)
            if len(one) != len(other) and all(a == b for a, b in zip(*lengths)):
                yield OUTSIDE if re.search("(same|equal) (length|size)", self._doc(callee)) else EDGE

    def _doc(self, callee: str) -> str:
        return self.signatures[callee].doc if callee in self.signatures else ""

    def name(self, callee: str, place: str) -> str:
        names = self.signatures[callee].parameters if callee in self.signatures else []
        return names[int(place)] if place.isdigit() and int(place) < len(names) else place


def _level(part: Part) -> tuple[str, ...]:
    """An argument, or all that is inside it."""
    return (*part.slot[:2], "inside") if len(part.slot) > 2 else part.slot


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _pairs(site: CallSite, wanted: Any) -> Iterator[tuple[tuple[str, ...], tuple[Any, Any]]]:
    values = [(place, part.value) for place, part in sorted(site.arguments.items()) if wanted(part.value)]
    for (first, one), (second, other) in itertools.combinations(values[:6], 2):
        yield (site.callee, first, second), (one, other)


def _traits(value: Any) -> Iterator[str]:
    if value is None:
        yield "none"
    elif _is_number(value):
        yield "zero" if value == 0 else "negative" if value < 0 else "positive"
    elif isinstance(value, (str, bytes, list, tuple, set, dict)) and not value:
        yield "empty"
    elif isinstance(value, (str, bytes)):
        yield from ["non-ascii"] * (not value.isascii()) + ["empty"] * (not value.strip())
    elif isinstance(value, (list, tuple)):
        if len(set(map(repr, value))) < len(value):
            yield "repeated"
        if all(map(_is_number, value)) or all(isinstance(one, str) for one in value):
            yield from ["unsorted"] * (list(value) != sorted(value))


def _bounds(said: str, seen: list[float]) -> Iterator[tuple[float, float]]:
    """The ranges that the docs state, or that a fraction or a percentage has, and that all seen values keep to."""
    endless = float("inf")
    ranges = [(float(low), float(high)) for low, high in (*_RANGE.findall(said), *_INTERVAL.findall(said))]
    ranges += [(-endless, float(high)) for high in _AT_MOST.findall(said)]
    ranges += [(float(low), endless) for low in _AT_LEAST.findall(said)]
    ranges += [(0, 1)] if any(0 < one < 1 for one in seen) else []
    ranges += [(0, 100)] if re.search(r"(percent\w*|pct)$", said) else []
    return ((low, high) for low, high in ranges if low <= min(seen) and max(seen) <= high)
