"""Near-miss probes: patches that are almost gold. One counts as wrong only with a witness."""

import ast
import random
import textwrap
from collections.abc import Iterator

from swe_flywheel.environments.guest.canonical import ARGUMENT_WIDTH
from swe_flywheel.environments.layout import is_source
from swe_flywheel.environments.mutations import mutations
from swe_flywheel.environments.outcomes import Recording
from swe_flywheel.environments.patches import hunks
from swe_flywheel.environments.syntax import changed_functions, definitions, starting_with
from swe_flywheel.environments.trees import Changes, Tree, changes_between, content
from swe_flywheel.infra.sandbox.protocol import File

_HAS_UNTESTED_ARGUMENT = (
    "any(ascii(part)[:{width}] not in {tested!a} for whole in [{parameters}]"
    " for part in (whole if type(whole) in (list, tuple, set, dict) else [whole])"
    " if type(part) in (int, float, str, bytes))"
)


def near_misses(start: Tree, gold: Tree, recording: Recording, chance: random.Random) -> Iterator[tuple[str, Changes]]:
    """Changes to the tree that gold's patch makes, the likeliest to slip through first."""
    yield from (("tested inputs special-cased", changes) for changes in _special_cased(start, gold, recording))
    partial, mutants = list(_partial_fixes(start, gold)), list(_mutants(start, gold))
    yield from (("part of the fix", changes) for changes in chance.sample(partial, min(len(partial), 2)))
    yield from (("mutant of gold", changes) for changes in chance.sample(mutants, len(mutants)))


def _mutants(start: Tree, gold: Tree) -> Iterator[Changes]:
    for path, function in changed_functions(start, gold)[:4]:
        source = content(gold, path)
        for mutation in mutations(source):
            if mutation.line in function.lines and (mutant := mutation.applied(source)) != content(start, path):
                yield {path: File(mutant, gold[path].mode)}


def _partial_fixes(start: Tree, gold: Tree) -> Iterator[Changes]:
    paths = [path for path in changes_between(start, gold) if is_source(path) and path in start and path in gold]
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
