"""The host's side of the search for inputs: it has a sandbox vary seed calls while gold runs under a tracer.

`InputSearch`, in `environments/guest/fuzzing/main.py`, explains the search itself.
"""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.mutations import mutations_of
from swe_flywheel.environments.analysis.syntax import Definition, encoding_of
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.fuzzing.messages import ExplorationRequest, SeedGroup
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.infra.storage.records import Value

_TRIES_PER_INPUT = 3
_EVENTS_PER_INPUT = 3000
_SECONDS = 60
_MOST_MUTANTS = 40
_MOST_MUTATED_FUNCTIONS = 4
_LONGEST_MUTATED_FUNCTION = 200
_JITTER_LINES = 8


class FuzzedCall(Value):
    """A call that the search found, with what tracing it on gold showed. It validates an `InputReport`."""

    call: str
    seed: int
    """The index of the seed that it is, or was varied from."""
    group: SeedGroup
    distance: int
    """How far it strays from the inputs of the tests and docs. See `guest/fuzzing/input_validity.py`."""
    novel: bool = False
    """It takes a branch that no earlier call took."""
    pointed: bool = False
    """It tries a constant of the changed code, or a function that no test calls."""
    runs_the_change: bool = True
    cost: int = 0
    """The number of events that the tracer counted."""
    path: int = 0
    """A hash of the branches that it takes through the change."""
    kills: tuple[int, ...] = ()
    """The mutants of gold that it tells from gold."""


class _FuzzingReply(Value):
    found: list[FuzzedCall]


class _MutatedFunction(NamedTuple):
    file: int
    """An index into `Focus.paths`."""
    first_line: int
    mutated_line: int
    source: str


def search_inputs(
    observer: Observer, gold: Tree, focus: Focus, seeds: Sequence[tuple[str, bool]], inputs: int, chance: random.Random
) -> list[FuzzedCall]:
    """Search for about `inputs` calls that exercise gold's change. Each seed says whether it is a target test's.

    The search is bounded by counts and not by time, so it is repeatable.
    """
    request = _make_request(focus, seeds)
    request["effort"] = _EVENTS_PER_INPUT * inputs
    request["tries"] = _TRIES_PER_INPUT * inputs
    request["seed"] = chance.getrandbits(60)
    request["mutants"] = list(_choose_mutants(gold, focus, chance))
    calls = _run_search(observer, gold, request)
    if not calls:  # One call can end the process. The seeds are then all that there is.
        calls = _run_search(observer, gold, {**request, "tries": 0, "mutants": []})
    if not calls:
        targets = ((index, code) for index, (code, on_target) in enumerate(seeds) if on_target)
        calls = [FuzzedCall(call=code, seed=index, group="target", distance=0) for index, code in targets]
    return calls


def smaller_calls(observer: Observer, gold: Tree, focus: Focus, call: str) -> list[str]:
    """List ever smaller forms of a call that run the same lines of gold's change."""
    request = _make_request(focus, [(call, True)])
    request["shrink"] = True
    return [smaller.call for smaller in _run_search(observer, gold, request)[1:]]


def _make_request(focus: Focus, seeds: Sequence[tuple[str, bool]]) -> ExplorationRequest:
    """Describe the seeds and gold's change to the search. The caller then sets how much it is to do."""
    file_index = focus.paths.index
    return {
        "seeds": list(seeds),
        "shrink": False,
        "seed": 0,
        "effort": 1,
        "mutants": [],
        "paths": focus.paths,
        "focus": [
            (file_index(path), function.lines.start, function.lines.stop - 1) for path, function in focus.functions
        ],
        "changed": [(file_index(path), line) for path, lines in focus.lines.items() for line in lines],
        "numbers": focus.numbers,
        "words": focus.words,
        "options": focus.options,
        "zero": focus.zero,
    }


def _run_search(observer: Observer, gold: Tree, request: ExplorationRequest) -> list[FuzzedCall]:
    """Run the search in a sandbox. The list is empty if there is no seed, or no valid reply."""
    if not request["seeds"]:
        return []
    reply = read_output(
        observer.run_without_tests(gold, "exploration", request, _SECONDS), "explored.json", _FuzzingReply
    )
    return [fuzzed for fuzzed in reply.found if 0 <= fuzzed.seed < len(request["seeds"])] if reply else []


def _choose_mutants(gold: Tree, focus: Focus, chance: random.Random) -> list[_MutatedFunction]:
    """Mutate the functions that gold changes, and choose the mutants nearest to the changed lines, with some jitter."""
    short = [(path, function) for path, function in focus.functions if len(function.lines) <= _LONGEST_MUTATED_FUNCTION]
    ranked = []
    for path, function in short[:_MOST_MUTATED_FUNCTIONS]:
        for line, source in _mutated_sources(gold[path].data, function):
            distance = min((abs(line - changed) for changed in focus.lines.get(path, [])), default=0)
            mutant = _MutatedFunction(focus.paths.index(path), function.lines.start, line, source)
            ranked.append((distance + _JITTER_LINES * chance.random(), mutant))
    ranked.sort(key=lambda pair: pair[0])
    return [mutant for _, mutant in ranked[:_MOST_MUTANTS]]


def _mutated_sources(source: bytes, function: Definition) -> Iterator[tuple[int, str]]:
    """Yield each mutation's line, and the mutated function's source. An indented one is put inside a class."""
    owner = function.name.rpartition(".")[0].rpartition(".")[2] or "Owner"
    header = f"class {owner}:\n" if function.node.col_offset else ""
    for mutation in mutations_of(source, function.lines):
        lines_lost = mutation.before.count("\n") - mutation.after.count("\n")
        if not mutation.after:
            lines_lost += 1
        lines = mutation.apply_to(source).splitlines(True)
        body = b"".join(lines[function.lines.start - 1 : function.lines.stop - 1 - lines_lost])
        yield mutation.line, header + body.decode(encoding_of(source), "replace")
