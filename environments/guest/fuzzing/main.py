"""The input search: grows inputs on gold by branch coverage, and marks those that tell gold from its mutants."""

from __future__ import annotations

import ast
import itertools
import json
import os
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, NamedTuple

from ..calls.evaluate import prepare_for_calls
from .branch_tracer import BranchTracer, Trace
from .call_mutators import CallMutator, Variation
from .call_parts import Snippet
from .input_validity import EDGE, NOISY, OUTSIDE, RECORDED, InputContracts, read_signatures
from .shrinking import smaller_snippets
from .signature_inputs import call_the_result, guess_calls, untested_functions
from .value_mutators import CodeConstants

if TYPE_CHECKING:
    from .branch_tracer import Arc
    from .messages import ExplorationReply, ExplorationRequest, InputReport, SeedGroup

_GROUP_WEIGHTS = {"target": 6, "near": 3, "around": 1.5}
_EDGE_VALUE_SHARE = 0.06
_EXTRA_PARENT_SHARE = 0.2
_MUTATION_COST_PER_CHARACTER = 6
_SEEDS_GIVEN_CONSTANTS = 8
_GUESSES_PER_FUNCTION = 20
_KEPT_GUESSES_PER_FUNCTION = 3
_TRIES_PER_MUTANT = 150
_KILLERS_PER_MUTANT = 3
_SHRINKING_TRIES = 300


class FoundInput(NamedTuple):
    """A call that ran on gold. `InputReport` explains the fields that it shares with this."""

    snippet: Snippet
    trace: Trace
    seed: int
    group: SeedGroup
    distance: int
    novel: bool = False
    pointed: bool = False


class InputSearch:
    """Looks for inputs on which a wrong fix is likely to behave differently from gold.

    The search never sees a patch. It assumes that an input which takes a new branch through the changed code, or which
    tells gold from a small mutation of gold, will expose other mistakes too. An input is a *snippet*: a few lines of
    Python that end in the expression to observe. Each one runs on gold under a tracer, and is of use only if it
    returns or raises on purpose. The search has four stages.

    1. Run the *seeds*, which the host cut from tests and docs. They show which values each parameter takes.
    2. Guess a few calls for the public functions near the change that no seed calls.
    3. Vary the inputs found so far. First each constant of the changed code is put into the shortest seed for each
       path through the change. Then, again and again, a *parent* is drawn and changed in one random way. The draw
       favours parents that come from target tests, run the change and are close to their seed. A variation becomes a
       parent itself if it takes a new branch, and one time in five otherwise, so that two changes can meet.
    4. Swap each mutant into gold's running function, and note up to three inputs whose outcome changes.

    Every input has a *distance* from the tests, which `input_validity` defines and which is never less than its
    parent's. An input that the docs rule out is never run. An edge value, such as zero or `None` where no test has one,
    is kept only if it reaches a line of a changed function that no ordinary input does, which suggests that gold
    handles it on purpose. The host decides from the distance and the mutants killed which inputs may become checks.

    Budgets count traced events and not time, and all randomness comes from one seeded generator. So the same request
    gives the same inputs, and any change to the order of the draws changes them.

    With `shrink` set, the search instead looks for ever smaller forms of one seed, to show as a witness.
    """

    def __init__(self, request: ExplorationRequest) -> None:
        self._request = request
        self._rng = random.Random(request["seed"])
        self._tracer = BranchTracer(request["paths"])
        self._focus_lines = {(file, line) for file, first, last in request["focus"] for line in range(first, last + 1)}
        self._changed_lines = {(file, line) for file, line in request["changed"]}
        self._covered: set[Arc] = set()
        self._inputs: dict[str, FoundInput] = {}
        self._parents: dict[SeedGroup, list[FoundInput]] = {}

    def run_seeds(self) -> None:
        """Run the seeds in order, and keep the usable ones that come from a target test or run a traced file."""
        for index, (code, is_target) in enumerate(self._request["seeds"]):
            if self._tracer.spent > self._request["effort"] / 4:
                break
            if index == 0:  # What is set up on first use is no part of its path.
                self._tracer.run(code)
            trace = self._tracer.run(code)
            if trace.ending and (is_target or trace.arcs):
                with suppress(SyntaxError, ValueError, RecursionError):
                    self._keep(FoundInput(Snippet(code), trace, index, self._group_of(trace, is_target), RECORDED))

    def grow(self) -> None:
        """Find new inputs, by guessing calls of untested functions and then by varying all that is known."""
        request = self._request
        seeds = [seed.snippet for seed in self._inputs.values()]
        target_seeds = {seed.snippet for seed in self._parents.get("target", [])}
        signatures = read_signatures(self._tracer.functions_run())
        contracts = InputContracts(seeds, signatures, set(request["options"]), request["zero"])
        constants = CodeConstants(request["numbers"], request["words"])
        mutator = CallMutator(seeds, target_seeds, contracts, constants, self._rng)
        self._try_untested_functions(mutator, called={site.callee for seed in seeds for site in seed.sites})
        if seeds:
            self._try_variations(mutator)

    def shrink(self) -> None:
        """Keep ever smaller calls that run the same lines as the first seed, and that return or raise as it does."""
        seed = next(iter(self._inputs.values()), None)
        if seed is None:
            return
        candidates = smaller_snippets(seed.snippet)
        for _ in range(_SHRINKING_TRIES):
            snippet = next(candidates, None)
            if snippet is None:
                break
            trace = self._tracer.run(snippet.code)
            if trace.ending == seed.trace.ending and _lines(self._path(trace)) == _lines(self._path(seed.trace)):
                self._keep(seed._replace(snippet=snippet, trace=trace))
                candidates = smaller_snippets(snippet)

    def report(self) -> list[InputReport]:
        """Run the mutants, and describe every input that was kept."""
        kills = self._kill_mutants()
        return [
            {
                "call": code,
                "seed": kept.seed,
                "group": kept.group,
                "distance": kept.distance,
                "novel": kept.novel,
                "pointed": kept.pointed,
                "runs_the_change": self._runs_the_change(kept),
                "cost": kept.trace.cost,
                "path": hash(self._path(kept.trace)),
                "kills": kills.get(code, []),
            }
            for code, kept in self._inputs.items()
        ]

    def _keep(self, new_input: FoundInput) -> None:
        """Record an input and its coverage, and perhaps make it a parent."""
        new_input = new_input._replace(novel=not new_input.trace.arcs <= self._covered)
        self._covered |= new_input.trace.arcs
        self._inputs[new_input.snippet.code] = new_input
        if new_input.novel or new_input.distance == RECORDED or self._rng.random() < _EXTRA_PARENT_SHARE:
            self._parents.setdefault(new_input.group, []).append(new_input)

    def _group_of(self, trace: Trace, is_target: bool) -> SeedGroup:
        if is_target:
            return "target"
        return "near" if self._arcs_in_focus(trace) else "around"

    def _arcs_in_focus(self, trace: Trace) -> frozenset[Arc]:
        return frozenset(arc for arc in trace.arcs if arc[:2] in self._focus_lines)

    def _path(self, trace: Trace) -> frozenset[Arc]:
        """Return the branches that a call takes through the changed functions or, if it runs none, all its branches."""
        return self._arcs_in_focus(trace) or trace.arcs

    def _runs_the_change(self, candidate: FoundInput) -> bool:
        return any(arc[:2] in self._changed_lines for arc in candidate.trace.arcs)

    def _try_untested_functions(self, mutator: CallMutator, called: set[str]) -> None:
        """Keep a few guessed calls of each untested function, if they return. Nothing vouches for these inputs."""
        limit = self._tracer.spent + self._request["effort"] / 8
        for function, is_changed in untested_functions(self._request["paths"], self._request["focus"], called):
            group: SeedGroup = "near" if is_changed else "around"
            guesses = guess_calls(function, not is_changed, mutator.known_literal, self._rng)
            kept_count = 0
            for call in filter(None, dict.fromkeys(itertools.islice(guesses, _GUESSES_PER_FUNCTION))):
                if kept_count == _KEPT_GUESSES_PER_FUNCTION or self._tracer.spent > limit:
                    break
                trace = self._tracer.run(call)
                if trace.returns_callable:
                    call = call_the_result(call, self._rng)
                    trace = self._tracer.run(call)
                if trace.ending == "returns" and call not in self._inputs:
                    self._keep(FoundInput(Snippet(call), trace, seed=0, group=group, distance=NOISY, pointed=True))
                    kept_count += 1

    def _try_variations(self, mutator: CallMutator) -> None:
        """Run variations until the tries or the effort are used up, and keep the usable ones."""
        limit = self._tracer.spent + self._request["effort"]
        tried = set(self._inputs)
        edge_inputs = []
        for parent, (snippet, distance), pointed in self._draw_variations(mutator):
            if self._tracer.spent > limit:
                break
            if distance >= OUTSIDE or snippet.code in tried:
                continue
            tried.add(snippet.code)
            trace = self._tracer.run(snippet.code)
            if not trace.ending:
                continue
            child = FoundInput(
                snippet, trace, parent.seed, parent.group, max(parent.distance, distance), pointed=pointed
            )
            if child.distance == EDGE:
                edge_inputs.append(child)
            else:
                self._keep(child)
        self._keep_handled_edges(edge_inputs)

    def _draw_variations(self, mutator: CallMutator) -> Iterator[tuple[FoundInput, Variation, bool]]:
        """Yield a parent, a variation of it, and whether that tries a constant of the code, as the first ones do."""
        tries = self._request["tries"]
        longest_first = sorted(self._inputs.values(), key=lambda seed: -len(seed.snippet.code))
        shortest_by_path = {self._arcs_in_focus(seed.trace): seed for seed in longest_first}
        parents = [seed for path, seed in shortest_by_path.items() if path][-_SEEDS_GIVEN_CONSTANTS:]
        for parent in parents:
            for variation in itertools.islice(mutator.with_constants(parent.snippet), tries // (12 * len(parents))):
                yield parent, variation, True
        for _ in range(tries):
            parent = self._draw_parent()
            self._tracer.spent += _MUTATION_COST_PER_CHARACTER * len(parent.snippet.code)
            drawn = mutator.vary(parent.snippet, to_edge=self._rng.random() < _EDGE_VALUE_SHARE)
            if drawn:
                yield parent, drawn, False

    def _draw_parent(self) -> FoundInput:
        """Draw a group and two of its parents, and return the one that is more likely to run the change."""
        groups = list(self._parents)
        (group,) = self._rng.choices(groups, [_GROUP_WEIGHTS[name] for name in groups])
        return max(self._rng.choices(self._parents[group], k=2), key=self._relevance)

    def _relevance(self, parent: FoundInput) -> tuple[bool, bool, int]:
        return self._runs_the_change(parent), bool(self._arcs_in_focus(parent.trace)), -parent.distance

    def _keep_handled_edges(self, edge_inputs: list[FoundInput]) -> None:
        """Keep the edge values for which a changed function has a line that no ordinary input runs."""
        special_lines = self._focus_lines - {(file, line) for file, _, line in self._covered}
        for candidate in sorted(edge_inputs, key=lambda edge: len(edge.snippet.code)):
            if any((file, line) in special_lines for file, _, line in candidate.trace.arcs):
                self._keep(candidate)

    def _kill_mutants(self) -> dict[str, list[int]]:
        """Return, for each input, the mutants that it tells from gold. Novel inputs near the tests are tried first."""
        mutants = self._request["mutants"]
        functions: dict[tuple[str, int], FunctionType] = {}
        for function in self._tracer.functions_run():
            functions.setdefault((function.__code__.co_filename, function.__code__.co_firstlineno), function)
        ranked = sorted(
            self._inputs.values(), key=lambda kept: (not kept.novel, self._rng.random() + kept.distance / 3)
        )
        kills: dict[str, list[int]] = {}
        for index, (file, first_line, line, source) in enumerate(mutants):
            original = functions.get((f"/work/{self._request['paths'][file]}", first_line))
            if original is None:
                continue
            reaching = (candidate for candidate in ranked if _runs_near(candidate.trace, file, line))
            for code in self._find_killers(original, source, reaching, self._request["effort"] / 2 / len(mutants)):
                kills.setdefault(code, []).append(index)
        return kills

    def _find_killers(
        self, function: FunctionType, mutant: str, candidates: Iterator[FoundInput], effort: float
    ) -> list[str]:
        """Return the first few candidates whose outcome changes while `function` runs the mutant's code."""
        killers: list[str] = []
        limit = self._tracer.spent + effort
        original_code = function.__code__
        with suppress(SyntaxError, ValueError, StopIteration):
            function.__code__ = _compile_mutant(mutant, original_code)
            for candidate in itertools.islice(candidates, _TRIES_PER_MUTANT):
                if len(killers) == _KILLERS_PER_MUTANT or self._tracer.spent > limit:
                    break
                if self._tracer.run(candidate.snippet.code).outcome != candidate.trace.outcome:
                    killers.append(candidate.snippet.code)
        function.__code__ = original_code
        return killers


def _lines(arcs: Iterable[Arc]) -> set[tuple[int, int]]:
    """Return the file and line at which each arc starts."""
    return {arc[:2] for arc in arcs}


def _runs_near(trace: Trace, file: int, line: int) -> bool:
    return any(arc_file == file and abs(arc_line - line) <= 1 for arc_file, arc_line, _ in trace.arcs)


def _compile_mutant(source: str, original: CodeType) -> CodeType:
    """Return the code of the function that `source` defines, within a class if it is a method."""
    queue = [compile(ast.parse(source), "<mutant>", "exec", dont_inherit=True)]
    for code in queue:
        queue += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    mutant = next(code for code in queue if code.co_name == original.co_name)
    # With the original's file, its loops are traced, and so are bounded.
    return mutant.replace(co_filename=original.co_filename)


def main(request: ExplorationRequest) -> None:
    """Run one search, write its reply, and end the process without waiting for what the calls left running."""
    prepare_for_calls(code for code, _ in request["seeds"])
    search = InputSearch(request)
    search.run_seeds()
    if request["shrink"]:
        search.shrink()
    else:
        search.grow()
    reply: ExplorationReply = {"found": search.report()}
    with open("/out/explored.json", "w") as file:
        file.write(json.dumps(reply))
    os._exit(0)
