"""Grows inputs on the gold tree by branch coverage, and marks those that tell gold from its mutants."""

from __future__ import annotations

import ast
import itertools
import json
import os
import random
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..calls.evaluate import get_ready
from .branch_tracer import Trace, Tracer, signatures
from .call_mutators import Variations
from .call_parts import Snippet
from .input_validity import EDGE, NOISY, OUTSIDE, RECORDED, Contracts
from .shrinking import reductions
from .signature_inputs import applied, guesses, untested_functions
from .value_mutators import Material

_VARYING_COST, _POINTED_SEEDS, _GUESSES = 6, 8, 20
_SHARES = {"target": 6, "near": 3, "around": 1.5}
_EDGY_SHARE, _KILLERS, _TRIES_PER_MUTANT, _SHRINKING_TRIES = 0.06, 3, 150, 300


class FoundInput(NamedTuple):
    snippet: Snippet
    trace: Trace
    seed: int
    group: str
    distance: int
    novel: bool
    """It was the first to take some branch."""
    pointed: bool = False


class Explorer:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request, self._chance = request, random.Random(request["seed"])
        self._tracer = Tracer(request["paths"])
        self._focus = {(file, line) for file, first, last in request["focus"] for line in range(first, last + 1)}
        self._changed = {tuple(place) for place in request["changed"]}
        self._arcs: set[tuple[int, int, int]] = set()
        self.found: dict[str, FoundInput] = {}
        self._parents: dict[str, list[FoundInput]] = {}

    def run_seeds(self) -> None:
        for index, (code, is_target) in enumerate(self._request["seeds"]):
            if self._tracer.spent > self._request["effort"] / 4:
                break
            if index == 0:  # What is set up on first use is no part of its path.
                self._tracer.run(code)
            if (trace := self._tracer.run(code)).outcome and (is_target or trace.arcs):
                group = "target" if is_target else "near" if self._path(trace) else "around"
                with suppress(SyntaxError, ValueError, RecursionError):
                    self._keep(FoundInput(Snippet(code), trace, index, group, RECORDED, False))

    def grow(self) -> None:
        request, seeds = self._request, [one.snippet for one in self.found.values()]
        contracts = Contracts(seeds, signatures(self._tracer.functions()), set(request["options"]), request["zero"])
        targets = {one.snippet for one in self._parents.get("target", [])}
        variations = Variations(seeds, targets, contracts, Material(request["numbers"], request["words"]), self._chance)
        self._try_untested(variations, {site.callee for seed in seeds for site in seed.sites})
        edges: list[FoundInput] = []
        tried, limit = set(self.found), self._tracer.spent + request["effort"]
        for parent, (snippet, distance), pointed in self._draws(variations) if seeds else ():
            if self._tracer.spent > limit:
                break
            if distance < OUTSIDE and snippet.code not in tried:
                tried.add(snippet.code)
                if (trace := self._tracer.run(snippet.code)).outcome:
                    distance = max(parent.distance, distance)
                    one = parent._replace(snippet=snippet, trace=trace, distance=distance, pointed=pointed)
                    if distance == EDGE:
                        edges.append(one)
                    else:
                        self._keep(one)
        self._keep_handled(edges)

    def _try_untested(self, variations: Variations, called: set[str]) -> None:
        """Nothing vouches for these inputs, so they count as noise."""
        request, limit = self._request, self._tracer.spent + self._request["effort"] / 8
        for function, is_changed in untested_functions(request["paths"], request["focus"], called):
            kept, calls = 0, guesses(function, not is_changed, variations.given_as, self._chance)
            for call in filter(None, dict.fromkeys(itertools.islice(calls, _GUESSES))):
                if kept == _KILLERS or self._tracer.spent > limit:
                    break
                trace = self._tracer.run(call)
                if trace.outcome.startswith('["returns", ["callable"]'):
                    trace = self._tracer.run(call := applied(call, self._chance))
                if trace.outcome.startswith('["returns"') and call not in self.found:
                    self._keep(
                        FoundInput(Snippet(call), trace, 0, "near" if is_changed else "around", NOISY, False, True)
                    )
                    kept += 1

    def _draws(self, variations: Variations) -> Iterator[tuple[FoundInput, tuple[Snippet, int], bool]]:
        """A parent, a variation, and whether it tries a constant of the code. Those come first, for each path."""
        tries, seeds = self._request["tries"], sorted(self.found.values(), key=lambda one: -len(one.snippet.code))
        paths = [one for path, one in {self._path(one.trace): one for one in seeds}.items() if path][-_POINTED_SEEDS:]
        for parent in paths:
            for varied in itertools.islice(variations.with_constants(parent.snippet), tries // (12 * len(paths))):
                yield parent, varied, True
        for _ in range(tries):
            parent = self._parent()
            self._tracer.spent += _VARYING_COST * len(parent.snippet.code)
            if drawn := variations.vary(parent.snippet, self._chance.random() < _EDGY_SHARE):
                yield parent, drawn, False

    def _parent(self) -> FoundInput:
        groups = list(self._parents)
        group = self._chance.choices(groups, [_SHARES[name] for name in groups])[0]
        # Of two, the one that is more likely to run the change.
        drawn = self._chance.choices(self._parents[group], k=2)
        return max(drawn, key=lambda one: (self._runs_the_change(one), bool(self._path(one.trace)), -one.distance))

    def _runs_the_change(self, one: FoundInput) -> bool:
        return any(arc[:2] in self._changed for arc in one.trace.arcs)

    def _keep(self, one: FoundInput) -> None:
        one = one._replace(novel=not one.trace.arcs <= self._arcs)
        self._arcs |= one.trace.arcs
        self.found[one.snippet.code] = one
        # Some that took no new branch are varied further too, so that two changes can meet.
        if one.novel or one.distance == RECORDED or self._chance.random() < 0.2:
            self._parents.setdefault(one.group, []).append(one)

    def _keep_handled(self, edges: list[FoundInput]) -> None:
        """An edge is within the contract only where gold has a line for it that nothing else runs."""
        ordinary = {(file, line) for file, _, line in self._arcs}
        for one in sorted(edges, key=lambda one: len(one.snippet.code)):
            if any((file, line) in self._focus and (file, line) not in ordinary for file, _, line in one.trace.arcs):
                self._keep(one)

    def _path(self, trace: Trace) -> frozenset[tuple[int, int, int]]:
        return frozenset(arc for arc in trace.arcs if arc[:2] in self._focus)

    def kills(self) -> dict[str, list[int]]:
        """For each input, the mutants that it tells from gold. The tamest and cheapest inputs are tried first."""
        killed: dict[str, list[int]] = {}
        functions, mutants = self._tracer.functions(), self._request["mutants"]
        ranked = sorted(self.found.values(), key=lambda one: (not one.novel, self._chance.random() + one.distance / 3))
        for number, (file, first, line, source) in enumerate(mutants):
            place = f"/work/{self._request['paths'][file]}", first
            owners = [one for one in functions if (one.__code__.co_filename, one.__code__.co_firstlineno) == place]
            reaching = (one for one in ranked if any(f == file and abs(n - line) <= 1 for f, n, _ in one.trace.arcs))
            effort = self._request["effort"] / 2 / len(mutants)
            for code in self._killers(owners, source, reaching, effort):
                killed.setdefault(code, []).append(number)
        return killed

    def _killers(
        self, owners: list[FunctionType], source: str, inputs: Iterator[FoundInput], effort: float
    ) -> list[str]:
        found: list[str] = []
        limit = self._tracer.spent + effort
        for function in owners[:1]:
            original = function.__code__
            with suppress(SyntaxError, ValueError, StopIteration):
                function.__code__ = _compiled(source, original)
                for _, one in zip(range(_TRIES_PER_MUTANT), inputs):
                    if len(found) == _KILLERS or self._tracer.spent > limit:
                        break
                    if self._tracer.run(one.snippet.code).outcome != one.trace.outcome:
                        found.append(one.snippet.code)
            function.__code__ = original
        return found

    def shrink(self) -> None:
        """Smaller and smaller calls that take the first seed's path through the change, to the same kind of end."""
        for best in list(self.found.values())[:1]:
            queue = reductions(best.snippet)
            for _ in range(_SHRINKING_TRIES):
                if (snippet := next(queue, None)) is None:
                    break
                trace = self._tracer.run(snippet.code)
                if trace.outcome[:5] == best.trace.outcome[:5] and self._lines(trace) == self._lines(best.trace):
                    self._keep(best._replace(snippet=snippet, trace=trace))
                    queue = reductions(snippet)

    def _lines(self, trace: Trace) -> set[tuple[int, int]]:
        return {arc[:2] for arc in self._path(trace) or trace.arcs}

    def report(self) -> list[dict[str, Any]]:
        kills, changed = self.kills(), self._changed
        targets = [one for one in self.found.values() if one.group == "target" and one.distance == RECORDED]
        tested_lines = {arc[:2] for one in targets for arc in one.trace.arcs}
        return [
            {
                "call": code,
                **{name: getattr(one, name) for name in ("seed", "group", "distance", "novel", "pointed")},
                "runs_the_change": self._runs_the_change(one),
                "cost": one.trace.cost,
                "path": hash(self._path(one.trace) or one.trace.arcs),
                "tested_lines": {arc[:2] for arc in one.trace.arcs} & changed <= tested_lines,
                "kills": kills.get(code, []),
            }
            for code, one in self.found.items()
        ]


def _compiled(source: str, original: CodeType) -> CodeType:
    """The code of the function that `source` defines, in a class if it is a method."""
    queue = [compile(ast.parse(source), "<mutant>", "exec", dont_inherit=True)]
    for code in queue:
        queue += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    # With the original's file, its loops are traced, and so are bounded.
    return next(one for one in queue if one.co_name == original.co_name).replace(co_filename=original.co_filename)


def main(request: dict[str, Any]) -> None:
    get_ready(code for code, _ in request["seeds"])
    explorer = Explorer(request)
    explorer.run_seeds()
    if request["shrink"]:
        explorer.shrink()
    else:
        explorer.grow()
    with open("/out/explored.json", "w") as file:
        file.write(json.dumps({"found": explorer.report()}))
    os._exit(0)
