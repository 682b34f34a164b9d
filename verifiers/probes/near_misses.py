"""Near-miss probes: patches that are almost gold. One counts as wrong only with a witness."""

import ast
import itertools
import random
import textwrap
from collections.abc import Iterator

from swe_flywheel.environments.analysis.mutations import mutations_of
from swe_flywheel.environments.analysis.syntax import Definition, changed_functions, definitions, parse, starting_with
from swe_flywheel.environments.execution.run_tests import Recording
from swe_flywheel.environments.files.trees import Changes, Tree, content
from swe_flywheel.environments.guest.calls.canonical import ARGUMENT_WIDTH
from swe_flywheel.environments.patches.unified_diff import hunks
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.infra.sandbox.protocol import File

_HAS_UNTESTED_ARGUMENT = (
    "any(ascii(part)[:{width}] not in {tested!a} for whole in [{parameters}]"
    " for part in (whole if type(whole) in (list, tuple, set, dict) else [whole])"
    " if type(part) in (int, float, str, bytes))"
)


def near_misses(start: Tree, gold: Tree, recording: Recording, chance: random.Random) -> Iterator[tuple[str, Changes]]:
    """Changes to the tree that gold's patch makes, one of each kind in turn."""
    partial, changed = list(_partial_fixes(start, gold)), changed_functions(start, gold)[:4]
    families = {
        "tested inputs special-cased": _special_cased(start, gold, recording),
        "mutant of gold": _mutants(start, gold, changed, chance),
        "part of the fix": iter(chance.sample(partial, len(partial))),
        "regression nearby": _mutants(start, gold, _neighbours(gold, changed, chance), chance),
    }
    turns = [*families, "mutant of gold"]
    while drawn := [(name, changes) for name in turns for changes in itertools.islice(families[name], 1)]:
        yield from drawn


def _mutants(
    start: Tree, gold: Tree, functions: list[tuple[str, Definition]], chance: random.Random
) -> Iterator[Changes]:
    found = [(path, one) for path, function in functions for one in mutations_of(gold[path].data, function.lines)]
    for path, mutation in chance.sample(found, len(found)):
        if (mutant := mutation.applied(gold[path].data)) != content(start, path) and parse(mutant):
            yield {path: File(mutant, gold[path].mode)}


def _neighbours(
    gold: Tree, changed: list[tuple[str, Definition]], chance: random.Random
) -> list[tuple[str, Definition]]:
    """A few of the functions that stand closest to a changed one."""
    for path, function in changed[:1]:
        others = [one for one in definitions(gold[path].data) if (path, one) not in changed]
        others.sort(key=lambda one: abs(one.lines.start - function.lines.start))
        return [(path, one) for one in chance.sample(others[:4], min(len(others), 2))]
    return []


def _partial_fixes(start: Tree, gold: Tree) -> Iterator[Changes]:
    paths = [path for path in source_changes(start, gold) if path in start and path in gold]
    found = [(path, hunk) for path in paths for hunk in hunks(start[path].data, gold[path].data)]
    for path, (old, new) in found if len(found) > 1 else ():
        lines = gold[path].data.splitlines(True)
        lines[new.start - 1 : new.stop - 1] = start[path].data.splitlines(True)[old.start - 1 : old.stop - 1]
        yield {path: File(b"".join(lines), gold[path].mode)}


def _special_cased(start: Tree, gold: Tree, recording: Recording) -> Iterator[Changes]:
    """A function that runs its old body unless every argument is one that the tests gave it."""
    seen = dict(zip(recording.functions, recording.arguments, strict=False))
    for path, function in changed_functions(start, gold)[:1]:
        old = next((found.node for found in definitions(content(start, path)) if found.name == function.name), None)
        if old and (tested := seen.get((path, function.lines.start))):
            parameters = ", ".join(node.arg for node in ast.walk(function.node.args) if isinstance(node, ast.arg))
            untested = _HAS_UNTESTED_ARGUMENT.format(width=ARGUMENT_WIDTH, tested=tested, parameters=parameters)
            body = textwrap.indent("\n".join([*map(ast.unparse, old.body), "return"]), "    ")
            if source := starting_with(content(gold, path), function, f"if {untested}:\n{body}"):
                yield {path: File(source, gold[path].mode)}
