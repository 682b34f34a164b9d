"""Near-miss probes: patches that are almost gold. One counts as wrong only with a witness."""

import ast
import itertools
import random
import textwrap
from collections.abc import Iterator

from swe_flywheel.environments.analysis.mutations import mutations_of
from swe_flywheel.environments.analysis.syntax import Definition, changed_functions, definitions, parse, prepend_to_body
from swe_flywheel.environments.execution.recordings import Recording
from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.calls.canonical import ARGUMENT_WIDTH
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.infra.sandbox.protocol import File

_HAS_UNTESTED_ARGUMENT = (
    "any(ascii(part)[:{width}] not in {tested!a} for whole in [{parameters}]"
    " for part in (whole if type(whole) in (list, tuple, set, dict) else [whole])"
    " if type(part) in (int, float, str, bytes))"
)
_MOST_MUTATED_FUNCTIONS = 4


def generate_near_misses(
    start: Tree, gold: Tree, recording: Recording, chance: random.Random
) -> Iterator[tuple[str, Changes]]:
    """Yield each near miss's kind and its changes to the fixed tree. The kinds take turns, and mutants get two."""
    partial_fixes = list(_partial_fixes(start, gold))
    changed = changed_functions(start, gold)[:_MOST_MUTATED_FUNCTIONS]
    generators = {
        "tested inputs special-cased": _special_cased_fix(start, gold, recording),
        "mutant of gold": _mutants(start, gold, changed, chance),
        "part of the fix": iter(chance.sample(partial_fixes, len(partial_fixes))),
        "regression nearby": _mutants(start, gold, _neighbours(gold, changed, chance), chance),
    }
    turns = [*generators, "mutant of gold"]
    while drawn := [(kind, changes) for kind in turns for changes in itertools.islice(generators[kind], 1)]:
        yield from drawn


def _mutants(
    start: Tree, gold: Tree, functions: list[tuple[str, Definition]], chance: random.Random
) -> Iterator[Changes]:
    """Yield the mutations of these functions in random order, except those that don't parse or just undo the fix."""
    mutations = [
        (path, mutation) for path, function in functions for mutation in mutations_of(gold[path].data, function.lines)
    ]
    for path, mutation in chance.sample(mutations, len(mutations)):
        mutant = mutation.apply_to(gold[path].data)
        if mutant != content(start, path) and parse(mutant):
            yield {path: File(mutant, gold[path].mode)}


def _neighbours(
    gold: Tree, changed: list[tuple[str, Definition]], chance: random.Random
) -> list[tuple[str, Definition]]:
    """Pick two of the four unchanged functions that stand closest to the first changed one."""
    if not changed:
        return []
    path, function = changed[0]
    others = [other for other in definitions(gold[path].data) if (path, other) not in changed]
    others.sort(key=lambda other: abs(other.lines.start - function.lines.start))
    return [(path, other) for other in chance.sample(others[:4], min(len(others), 2))]


def _partial_fixes(start: Tree, gold: Tree) -> Iterator[Changes]:
    """Yield gold with each of its hunks undone in turn, if it has several."""
    paths = [path for path in source_changes(start, gold) if path in start and path in gold]
    all_hunks = [(path, hunk) for path in paths for hunk in changed_line_ranges(start[path].data, gold[path].data)]
    if len(all_hunks) < 2:
        return
    for path, (old, new) in all_hunks:
        lines = gold[path].data.splitlines(True)
        lines[new.start - 1 : new.stop - 1] = start[path].data.splitlines(True)[old.start - 1 : old.stop - 1]
        yield {path: File(b"".join(lines), gold[path].mode)}


def _special_cased_fix(start: Tree, gold: Tree, recording: Recording) -> Iterator[Changes]:
    """Yield a fix whose function runs its old body, unless every argument is one that the tests gave it."""
    arguments_by_function = dict(zip(recording.functions, recording.arguments, strict=False))
    for path, function in changed_functions(start, gold)[:1]:
        old = next((other.node for other in definitions(content(start, path)) if other.name == function.name), None)
        tested = arguments_by_function.get((path, function.lines.start))
        if old and tested:
            parameters = ", ".join(node.arg for node in ast.walk(function.node.args) if isinstance(node, ast.arg))
            is_untested = _HAS_UNTESTED_ARGUMENT.format(width=ARGUMENT_WIDTH, tested=tested, parameters=parameters)
            old_body = textwrap.indent("\n".join([*map(ast.unparse, old.body), "return"]), "    ")
            if source := prepend_to_body(content(gold, path), function, f"if {is_untested}:\n{old_body}"):
                yield {path: File(source, gold[path].mode)}
