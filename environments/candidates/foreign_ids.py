"""Matching the test ids that other tools' rows list with our own, however those tools spell them.

SWE-bench and its relatives take their ids from test logs. So an id is whatever the project's runner printed, as the
log's parser happened to cut it: pytest's id up to its first space, unittest's `name (module.Class)`, the first line of
a docstring, or a bare function name.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import SEPARATOR, TestId
from swe_flywheel.environments.guest.rules.trees import content

_UNITTEST_ID = re.compile(r"(?P<name>\w+) \((?P<owner>\w+(?:\.\w+)*)\)")
_CHECKOUT_PREFIX = re.compile(r"^(\./|/testbed/)")


class Matches(NamedTuple):
    """What a list of foreign ids stands for."""

    tests: set[str]
    unmatched: list[str]
    """The foreign ids that stand for none of the tests."""


def files_named(foreign_ids: Iterable[str], modules: Collection[str]) -> set[str]:
    """Return the test modules that these ids name, by path or by dotted name. A bare name or a docstring names none."""
    paths_by_name = defaultdict(set)
    for path in modules:
        for name in (path, *_module_names(path)):
            paths_by_name[name].add(path)
    named: set[str] = set()
    for foreign in map(_normalised, foreign_ids):
        if SEPARATOR in foreign:
            named |= paths_by_name.get(TestId(foreign).path, set())
        elif re.fullmatch(r"\w+(\.\w+)+", foreign):
            parts = foreign.split(".")
            prefixes = (".".join(parts[:length]) for length in range(len(parts) - 1, 0, -1))
            paths = next((paths_by_name[prefix] for prefix in prefixes if prefix in paths_by_name), None)
            if paths:  # Of `tests/a/tests.py` and `tests/b/a/tests.py`, the name `a.tests` means the first.
                named.add(min(paths, key=lambda path: (len(path), path)))
    return named


def match_ids(foreign_ids: Iterable[str], tests: Iterable[str], tree: Tree, preferred: Collection[str]) -> Matches:
    """Find the `tests` that foreign ids stand for. One that fits several files' means the `preferred` files'."""
    tests_by_spelling = defaultdict(set)
    for test in tests:
        for spelling in _spellings(TestId(test), tree):
            tests_by_spelling[spelling].add(test)
    matches = Matches(set(), [])
    for foreign in sorted(foreign_ids):
        fitting = tests_by_spelling.get(foreign) or tests_by_spelling.get(_normalised(foreign), set())
        matches.tests.update({test for test in fitting if TestId(test).path in preferred} or fitting)
        if not fitting:
            matches.unmatched.append(foreign)
    return matches


def _normalised(foreign: str) -> str:
    """Rewrite unittest's way of naming a test as a dotted name, and drop what old releases of pytest added."""
    foreign = foreign.strip()
    if unittest_id := _UNITTEST_ID.match(foreign):  # A subtest's parameters may follow.
        name, owner = unittest_id["name"], unittest_id["owner"]
        return owner if owner.endswith(f".{name}") else f"{owner}.{name}"
    return _CHECKOUT_PREFIX.sub("", foreign).replace(f"{SEPARATOR}(){SEPARATOR}", SEPARATOR)


def _spellings(test: TestId, tree: Tree) -> Iterator[str]:
    """Yield each way in which another tool may write one of our ids."""
    yield test
    yield test.partition(" ")[0]
    yield test.replace(" ", "%20")
    if not test.in_file:
        return
    for separator in (" ", " > ", " › "):  # noqa: RUF001
        yield separator.join(test.titles)
    yield f"{test.path} | {' '.join(test.titles)}"
    if not test.path.endswith(".py"):
        return
    parameters = test.removeprefix(test.function)
    if parameters.startswith("[/"):  # One of SWE-bench's parsers keeps only the last part of a path.
        yield f"{test.function}[/{parameters.rpartition('/')[2]}"
    yield test.function
    yield test.names[-1]
    yield f"{test.path}:{test.names[-1]}"
    for module in _module_names(test.path):
        yield f"{module}.{test.qualified_name}"
    yield from _summaries(content(tree, test.path)).get(test.names[-1], ())


def _module_names(path: str) -> list[str]:
    """List the dotted names that a module has when it is imported from each of the folders above it."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    return [".".join(parts[first:]) for first in range(len(parts))]


@lru_cache(maxsize=64)
def _summaries(source: bytes) -> dict[str, list[str]]:
    """Return the first line of each function's docstring, which unittest prints, by the function's own name."""
    summaries = defaultdict(list)
    for function in definitions(source):
        if docstring := ast.get_docstring(function.node):
            summaries[function.node.name].append(docstring.splitlines()[0].strip())
    return summaries
