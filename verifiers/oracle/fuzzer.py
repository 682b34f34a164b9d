"""Growing inputs from seeds, in a sandbox that runs gold under a tracer."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.mutations import mutations_of
from swe_flywheel.environments.analysis.syntax import Definition, encoding_of
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.execution.run_tests import read_output
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.infra.storage.store import Value

_TRIES_PER_INPUT, _EVENTS_PER_INPUT, _SECONDS = 3, 3000, 60
_MUTANTS, _MUTATED_FUNCTIONS, _LONGEST_MUTATED = 40, 4, 200


class Explored(Value):
    call: str
    seed: int
    """The index of the seed that it is, or was varied from."""
    group: Literal["target", "near", "around"]
    """That seed is a target test's; runs the change; or runs a changed file."""
    distance: int
    """See `guest.contracts`."""
    novel: bool = False
    pointed: bool = False
    """It tries a constant of the changed code."""
    runs_the_change: bool = True
    cost: int = 0
    path: int = 0
    """A hash of the branches that it takes through the change."""
    tested_lines: bool = True
    """A target test runs each changed line that it runs."""
    kills: tuple[int, ...] = ()
    """The mutants of gold that it tells from gold."""


class _FuzzingReply(Value):
    found: list[Explored]


def explore(
    observer: Observer, gold: Tree, focus: Focus, seeds: Sequence[tuple[str, bool]], inputs: int, chance: random.Random
) -> list[Explored]:
    """Each seed says whether it is a target test's. The search is bounded by counts, so it is repeatable."""
    request = {"tries": _TRIES_PER_INPUT * inputs, "effort": _EVENTS_PER_INPUT * inputs, "shrink": False}
    request |= {"seed": chance.getrandbits(60)}
    found = _run(observer, gold, focus, seeds, request | {"mutants": _mutants(gold, focus, chance)})
    # One call can end the process. The seeds are then all that there is.
    found = found or _run(observer, gold, focus, seeds, request | {"tries": 0, "mutants": []})
    ungrown = [Explored(call=code, seed=n, group="target", distance=0) for n, (code, own) in enumerate(seeds) if own]
    return found or ungrown


def smaller_calls(observer: Observer, gold: Tree, focus: Focus, call: str) -> list[str]:
    """Ever smaller ones that run the same lines of the change."""
    request = {"effort": 1, "shrink": True, "seed": 0, "mutants": []}
    return [one.call for one in _run(observer, gold, focus, [(call, True)], request)[1:]]


def _run(
    observer: Observer, gold: Tree, focus: Focus, seeds: Sequence[tuple[str, bool]], request: dict[str, Any]
) -> list[Explored]:
    place = focus.paths.index
    request |= {name: getattr(focus, name) for name in ("paths", "numbers", "words", "options", "zero")}
    request |= {
        "seeds": list(seeds),
        "focus": [(place(path), one.lines.start, one.lines.stop - 1) for path, one in focus.functions],
        "changed": [(place(path), line) for path, lines in focus.lines.items() for line in lines],
    }
    reply = seeds and read_output(
        observer.run_untested(gold, "exploration", request, _SECONDS), "explored.json", _FuzzingReply
    )
    return [one for one in reply.found if 0 <= one.seed < len(seeds)] if reply else []


def _mutants(gold: Tree, focus: Focus, chance: random.Random) -> list[tuple[int, int, int, str]]:
    """A file's number, the function's first line, the mutated line and the function's source. The nearest first."""
    short = [(path, one) for path, one in focus.functions if len(one.lines) <= _LONGEST_MUTATED]
    found = [
        (min((abs(line - n) for n in focus.lines.get(path, [])), default=0), focus.paths.index(path), one, line, source)
        for path, one in short[:_MUTATED_FUNCTIONS]
        for line, source in _sources(gold[path].data, one)
    ]
    found.sort(key=lambda mutant: mutant[0] + 8 * chance.random())
    return [(file, one.lines.start, line, source) for _, file, one, line, source in found[:_MUTANTS]]


def _sources(source: bytes, function: Definition) -> Iterator[tuple[int, str]]:
    owner = function.name.rpartition(".")[0].rpartition(".")[2] or "Owner"
    header = f"class {owner}:\n" if function.node.col_offset else ""
    for mutation in mutations_of(source, function.lines):
        lost = mutation.before.count("\n") - mutation.after.count("\n") + (not mutation.after)
        lines = mutation.applied(source).splitlines(True)[function.lines.start - 1 : function.lines.stop - 1 - lost]
        yield mutation.line, header + b"".join(lines).decode(encoding_of(source), "replace")
