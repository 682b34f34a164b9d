"""Ranking a suite's tests by how likely they are to reach a change, from their text alone.

A change leaves *clues*: the names of the functions and classes that it edits and of their callers, the modules that it
edits, and the words in those modules' paths. A test file scores for each clue that it has, and a clue counts for more
the fewer files have it. So in a project whose every test imports one package, the rare name of a method decides.
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import code_hash, definitions, same_code, top_level_statements
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.import_graph import ImportGraph

_MOST_NAMES = 40
_CALLER_WEIGHT = 0.4
_BYTES_TO_LOAD = 200_000
_BYTES_PER_SECOND = 25_000
"""Loading a test file takes time too, so a budget admits a fixed amount of text, and more for each second."""

Edits = Mapping[str, Collection[str]]
"""For each changed file, the dotted names of the functions and constants that changed in it. There may be none."""


class RelatedTests(NamedTuple):
    """The test files to try for a change, and the order in which to run their tests."""

    files: list[str]
    order: list[str]
    """First the test functions that name what changed, and then the files. The most related lead."""


def edits_between(old: Tree, new: Tree, paths: Collection[str]) -> dict[str, list[str]]:
    """Find the functions and constants of `old` that `new` redefines or removes. A file of equal code is left out."""
    edits: dict[str, list[str]] = {}
    for path in sorted(paths):
        before, after = content(old, path), content(new, path)
        if not path.endswith(".py"):
            edits[path] = []
        elif not same_code(before, after):
            edits[path] = _redefined_names(before, after)
    return edits


def _redefined_names(before: bytes, after: bytes) -> list[str]:
    try:
        old, new = _named_code(before), _named_code(after)
    except RecursionError:  # The code is nested too deeply to compare, so any function may have changed.
        return sorted({function.name for function in definitions(before)})
    return sorted({name for name, _ in old ^ new} & {name for name, _ in old})


@lru_cache(maxsize=16)
def _named_code(source: bytes) -> set[tuple[str, str]]:
    """Pair the dotted name of each function, constant and class attribute with a hash of its code."""
    named = {(function.name, code_hash(function.node)) for function in definitions(source)}
    for top in top_level_statements(source):
        prefix, body = (f"{top.name}.", top.body) if isinstance(top, ast.ClassDef) else ("", [top])
        for node in body:
            if isinstance(node, ast.Assign | ast.AnnAssign):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                named |= {(prefix + target.id, code_hash(node)) for target in targets if isinstance(target, ast.Name)}
    return named


def related_tests(
    tree: Tree, roots: Sequence[str], modules: Collection[str], edits: Edits, seconds: float, first: Sequence[str] = ()
) -> RelatedTests:
    """Choose among the test `modules` as many as are worth loading for a run of `seconds`. `first` always are."""
    names = _weighted_names(tree, edits)
    scores = defaultdict[str, float](float)
    for weight, strengths in _clues(tree, roots, modules, edits, names):
        rarity = math.log1p(len(modules) / len(strengths)) if strengths else 0
        for path, strength in strengths.items():
            scores[path] += weight * rarity * strength

    files = list(first)
    room = _BYTES_TO_LOAD + _BYTES_PER_SECOND * seconds
    for path in sorted(set(modules).difference(first), key=lambda path: (-scores[path], path)):
        if room <= 0:
            break
        files.append(path)
        room -= len(content(tree, path))
    edited_names = [name for name, weight in names.items() if weight > _CALLER_WEIGHT]
    functions = [function for path in files for function in _functions_naming(tree, path, edited_names)]
    return RelatedTests(files, [*functions, *files])


def _weighted_names(tree: Tree, edits: Edits) -> dict[str, float]:
    """Weigh the names of the edited functions and their classes, and then those of their callers in the same file."""
    edited: dict[str, float] = {}
    callers: dict[str, float] = {}
    for path, functions in edits.items():
        names = [name for function in functions for name in function.split(".") if not name.startswith("__")]
        edited |= dict.fromkeys(names, 1)
        methods = [function.rpartition(".")[2] for function in functions]
        for caller in _functions_naming(tree, path, [name for name in methods if name in names]):
            callers |= {name: _CALLER_WEIGHT for name in TestId(caller).names if not name.startswith("__")}
    ordered = [*edited.items(), *((name, weight) for name, weight in callers.items() if name not in edited)]
    return dict(ordered[:_MOST_NAMES])


def _clues(
    tree: Tree, roots: Sequence[str], modules: Collection[str], edits: Edits, names: Mapping[str, float]
) -> Iterator[tuple[float, dict[str, float]]]:
    """Yield each clue's weight, and how strongly each test module that has it does so."""
    sources = {path: content(tree, path) for path in modules}
    for name, weight in names.items():
        text = name.encode()
        pattern = re.compile(rb"%b\b(?<!\w%b)" % (text, text))  # Much quicker than a pattern that begins with \b.
        counts = {path: len(pattern.findall(source)) for path, source in sources.items() if text in source}
        yield weight, {path: 1 + math.log10(count) for path, count in counts.items() if count}

    graph = ImportGraph(tree, roots)
    for changed in edits:
        stem = changed.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2].encode(errors="replace")
        yield 1, {path: 1 for path, source in sources.items() if stem in source and changed in graph.imports_of(path)}

    words_by_module = {path: _words_of(path) for path in modules}
    for word in sorted({word for changed in edits for word in _words_of(changed)}):
        yield 1, {path: 1 for path, words in words_by_module.items() if word in words}


def _words_of(path: str) -> set[str]:
    """Return the words of a path without its suffix, each in the singular."""
    return {word.removesuffix("s") for word in re.findall(r"[a-z0-9]+", path.rpartition(".")[0].lower())}


def _functions_naming(tree: Tree, path: str, names: Sequence[str]) -> list[str]:
    """List the ids of the functions in a Python file whose text has any of these names."""
    source = content(tree, path)
    words = [name.encode() for name in names if name.encode() in source]
    if not words or not path.endswith(".py"):
        return []
    pattern = re.compile(rb"\b(%b)\b" % b"|".join(words))
    lines = {number for number, line in enumerate(source.splitlines(), 1) if pattern.search(line)}
    naming = (function for function in definitions(source) if not lines.isdisjoint(function.lines))
    return [TestId.of(path, *function.name.split(".")) for function in naming]
