"""Rates how far an input strays from those that the tests and the docs use: its *distance*.

The further an input strays, the less its outcome on gold may be required of another fix.
"""

from __future__ import annotations

import inspect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

from ..rules.documented_inputs import Trait, is_number, prose_of, ranges_in, rules_out, traits_of
from .call_parts import NO_VALUE, ArgumentPart, CallSite, Slot, Snippet

RECORDED = 0
"""Exactly as a test or a doc has it."""
ALIKE = 1
"""Of the same shape as those."""
STRETCHED = 2
"""Made of their parts, put together in a new way, or beyond their range."""
NOISY = 3
"""A text that may be malformed, or a guess."""
EDGE = 4
"""Zero, negative, empty or None where no test has that."""
OUTSIDE = 5
"""Against what the docs or the parameters' names say."""

_LOWER_BOUND_NAME = re.compile(r"(^|_)(lo|low|lower|min|minimum|start|begin|first|left|floor|since)(_|$|val)")
_UPPER_BOUND_NAME = re.compile(r"(^|_)(hi|high|upper|max|maximum|stop|end|last|right|ceiling|cap|until)(_|$|val)")
_EDGE_TRAITS = {"zero", "negative", "empty", "none"}
_CALLS_THAT_SHOW_AN_ORDER = 3
_MAX_VALUES_PER_SLOT = 200


class Signature(NamedTuple):
    """What a function's definition says about its inputs."""

    parameters: list[str]
    defaults: dict[str, Any]
    doc: str
    """In lower case, without its examples."""
    takes_any_keyword: bool = False


def read_signatures(functions: Iterable[FunctionType]) -> dict[str, Signature]:
    """Return each function's signature, by the name that a call would use: the class's for `__init__`."""
    signatures = {}
    for function in functions:
        *owners, name = function.__qualname__.split(".")
        doc = function.__doc__ or ""
        if name == "__init__" and owners:
            name = owners[-1]
            doc = f"{doc} {getattr(function.__globals__.get(owners[0]), '__doc__', '')}"
        with suppress(TypeError, ValueError):
            signatures[name] = _read_signature(function, str(doc))
    return signatures


def _read_signature(function: FunctionType, doc: str) -> Signature:
    names = []
    defaults = {}
    takes_any_keyword = False
    for name, parameter in inspect.signature(function).parameters.items():
        if name.startswith("_"):
            continue
        if parameter.default is not parameter.empty:
            defaults[name] = parameter.default
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_any_keyword = True
        elif parameter.kind is not parameter.VAR_POSITIONAL and name not in ("self", "cls"):
            names.append(name)
    return Signature(names, defaults, prose_of(doc), takes_any_keyword)


class InputContracts:
    """What the seeds and the docs suggest that each function accepts."""

    def __init__(
        self,
        seeds: Iterable[Snippet],
        signatures: Mapping[str, Signature],
        options: Collection[str],
        expects_zero: bool = False,
    ) -> None:
        """`options` are the strings that the code spells out. `expects_zero` if it compares a variable with zero."""
        self.signatures = signatures
        self.seen: dict[Slot, list[Any]] = defaultdict(list)
        """The literals that the seeds have in each slot."""
        self._options = options
        self._expects_zero = expects_zero
        self._seen_traits: dict[Slot, set[Trait]] = defaultdict(set)
        self._seen_pairs: dict[tuple[str, str, str], set[tuple[float, float]]] = defaultdict(set)
        for seed in seeds:
            for part in seed.parts:
                if part.value is not NO_VALUE and len(self.seen[part.slot]) < _MAX_VALUES_PER_SLOT:
                    self.seen[part.slot].append(part.value)
                self._seen_traits[_trait_slot(part)].update(traits_of(part.value))
            for site in seed.sites:
                for parameters, values in _argument_pairs(site, is_number):
                    self._seen_pairs[parameters].add(values)

    def distance(self, snippet: Snippet) -> int:
        """Return the greatest distance of any argument or pair of arguments in the snippet, and at least `ALIKE`."""
        distances = [ALIKE, *map(self._distance_of_part, snippet.parts)]
        for site in snippet.sites:
            distances += self._distances_by_order(site)
            distances += self._distances_by_length(site)
        return max(distances)

    def parameter_name(self, callee: str, position: str) -> str:
        """Return the name of the parameter at a position. A keyword, or an unknown position, is returned as it is."""
        names = self.signatures[callee].parameters if callee in self.signatures else []
        return names[int(position)] if position.isdigit() and int(position) < len(names) else position

    def _doc(self, callee: str) -> str:
        return self.signatures[callee].doc if callee in self.signatures else ""

    def _distance_of_part(self, part: ArgumentPart) -> int:
        value, seen = part.value, self.seen.get(part.slot, [])
        if value is NO_VALUE or any(type(known) is type(value) and known == value for known in seen):
            return ALIKE
        description = f"{self._doc(part.slot[0])} {self.parameter_name(*part.slot[:2])}"
        new_traits = set(traits_of(value)) - self._seen_traits[_trait_slot(part)]
        if any(rules_out(description, trait) for trait in new_traits):
            return OUTSIDE
        numbers = list(filter(is_number, seen)) if is_number(value) else []
        if numbers and not all(low <= value <= high for low, high in _stated_ranges(description, numbers)):
            return OUTSIDE
        if self._is_edge(part, seen, new_traits):
            return EDGE
        is_beyond_range = numbers and not min(numbers) <= value <= max(numbers)
        return STRETCHED if new_traits or is_beyond_range else ALIKE

    def _is_edge(self, part: ArgumentPart, seen: list[Any], new_traits: set[Trait]) -> bool:
        """Tell whether a literal is an edge value that no seed has there, an unknown option, or an odd key."""
        value = part.value
        new_edges = _EDGE_TRAITS & new_traits
        if part.is_nested or self._expects_zero:  # Among other data, a zero is ordinary.
            new_edges.discard("zero")
        takes_options = seen and all(isinstance(known, str) and known in self._options for known in seen)
        if new_edges or (takes_options and isinstance(value, str) and value not in self._options):
            return True
        # A key is a name, whatever the values beside it are.
        return part.slot[-1] == "key" and not (value and any(type(known) is type(value) for known in seen or [""]))

    def _distances_by_order(self, site: CallSite) -> Iterator[int]:
        """Yield a distance for each two numbers of a call that no seed has in that order of size."""
        for parameters, (first, second) in _argument_pairs(site, is_number):
            known = self._seen_pairs.get(parameters)
            if not known or first == second or any(a != b and (a < b) == (first < second) for a, b in known):
                continue
            names = [self.parameter_name(site.callee, position) for position in parameters[1:]]
            if any(_LOWER_BOUND_NAME.search(a) and _UPPER_BOUND_NAME.search(b) for a, b in (names, names[::-1])):
                yield OUTSIDE
            else:
                yield EDGE if len(known) >= _CALLS_THAT_SHOW_AN_ORDER else STRETCHED

    def _distances_by_length(self, site: CallSite) -> Iterator[int]:
        """Yield a distance for each two sequences of a call that differ in length, if they never do in the seeds."""
        for (callee, *positions), (first, second) in _argument_pairs(site, _is_sequence):
            lengths = [map(len, filter(_is_sequence, self.seen[callee, position])) for position in positions]
            if len(first) != len(second) and all(a == b for a, b in zip(*lengths)):
                yield OUTSIDE if re.search("(same|equal) (length|size)", self._doc(callee)) else EDGE


def _trait_slot(part: ArgumentPart) -> Slot:
    """Return the slot under which a part's traits are counted. All that is inside one argument shares one."""
    return (*part.slot[:2], "inside") if part.is_nested else part.slot


def _is_sequence(value: object) -> bool:
    return isinstance(value, (list, tuple))


def _argument_pairs(
    site: CallSite, accepts: Callable[[object], bool]
) -> Iterator[tuple[tuple[str, str, str], tuple[Any, Any]]]:
    """Yield the callee with two positions, and the two values, for each pair of the first six accepted literals."""
    values = [(position, part.value) for position, part in sorted(site.arguments.items()) if accepts(part.value)]
    for (first_position, first), (second_position, second) in itertools.combinations(values[:6], 2):
        yield (site.callee, first_position, second_position), (first, second)


def _stated_ranges(description: str, seen: list[float]) -> list[tuple[float, float]]:
    """Return the ranges that the docs state or that a fraction or percentage has, if all seen values keep to them."""
    ranges = ranges_in(description)
    if any(0 < number < 1 for number in seen):
        ranges.append((0, 1))
    if re.search(r"(percent\w*|pct)$", description):
        ranges.append((0, 100))
    return [(low, high) for low, high in ranges if low <= min(seen) and max(seen) <= high]
