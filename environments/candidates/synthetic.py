"""Synthetic candidates, which are made by mutating or removing code that the tests run."""

import ast
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from swe_flywheel.environments.analysis.mutations import changes_function, mutations_of
from swe_flywheel.environments.analysis.syntax import Definition, Function, code_hash, definitions, nodes, parse
from swe_flywheel.environments.candidates.commits import candidate_from
from swe_flywheel.environments.execution.recordings import Recording
from swe_flywheel.environments.files.trees import load_tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.records import Candidate
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.infra.storage.blobs import Blobs

_MUTATIONS_PER_LINE = 3

# What a function or a class must be like for its reimplementation to be a fair task.
_FEWEST_BODY_LINES = 3
_MOST_BODY_LINES = 120
_MOST_METHODS = 8
_SHORTEST_DOCSTRING = 30
_LEAST_COVERAGE = 0.7


class MutationSite(NamedTuple):
    """A function of the source that the tests run."""

    path: str
    function: Definition


class _Removable(NamedTuple):
    """A function, or a class with all its methods, whose code could be removed for an agent to write again."""

    name: str
    node: Function | ast.ClassDef
    functions: list[Definition]


class Synthesiser:
    """Makes synthetic candidates from one gold tree. Their order is stable, so mining again gives the same tasks."""

    def __init__(self, blobs: Blobs, source: str, snapshot: str, recording: Recording) -> None:
        self._blobs = blobs
        self._source = source
        self._snapshot = snapshot
        self._covered = {path: set(lines) for path, lines in recording.lines.items()}
        self.gold = load_tree(blobs, snapshot)
        tested = [
            MutationSite(path, function)
            for path in sorted(self._covered)
            for function in definitions(content(self.gold, path))
            if not self._covered[path].isdisjoint(function.lines)
        ]
        self.sites = sorted(tested, key=lambda site: stable_seed(site.path, site.function.name))

    def candidate(self, kind: Kind, broken_files: dict[str, bytes]) -> Candidate:
        """Make the candidate whose starting tree is gold with these files replaced."""
        start = {**self.gold, **{path: File(data, self.gold[path].mode) for path, data in broken_files.items()}}
        return candidate_from(self._blobs, self._source, kind, self._snapshot, start, self.gold, list(broken_files))

    def _candidate_at(self, site: MutationSite, kind: Kind, broken_file: bytes) -> Candidate:
        """Make a candidate that breaks one function, and has that function as its focus."""
        focus = str(TestId.of(site.path, site.function.name))
        return self.candidate(kind, {site.path: broken_file}).but(focus=focus, code=code_hash(site.function.node))

    def covered_lines(self, site: MutationSite) -> list[int]:
        """List the lines of a function that the tests run."""
        return sorted(self._covered[site.path].intersection(site.function.lines))

    def mutations(self, changes: Collection[str]) -> Iterator[Candidate]:
        """Yield candidates that each have one mutation, of a kind in `changes`, in a line that the tests run.

        The functions take turns, each with the kind of change that has been used least. No line is mutated a second
        time before all have been mutated once.
        """
        uses_of_kind = Counter[str]()
        uses_of_line = Counter[tuple[str, int]]()
        taken: set[tuple[str, int, str]] = set()
        for turn in range(_MUTATIONS_PER_LINE):
            sites = self.sites
            while sites:
                unexhausted = []
                for site in sites:
                    path = site.path
                    source = content(self.gold, path)
                    options = [
                        mutation
                        for mutation in mutations_of(source, site.function.lines)
                        if mutation.kind in changes
                        and mutation.line in self._covered[path]
                        and uses_of_line[path, mutation.line] <= turn
                        and (path, mutation.line, mutation.kind) not in taken
                    ]
                    if not options:
                        continue
                    unexhausted.append(site)
                    chosen = min(options, key=lambda option: (uses_of_kind[option.kind], stable_seed(option.after)))
                    uses_of_kind[chosen.kind] += 1
                    uses_of_line[path, chosen.line] += 1
                    taken.add((path, chosen.line, chosen.kind))
                    mutant = chosen.apply_to(source)
                    if changes_function(site.function, mutant):
                        yield self._candidate_at(site, "mutation", mutant).but(change=chosen.kind)
                sites = unexhausted

    def reimplementations(self) -> Iterator[Candidate]:
        """Yield candidates in which a documented function, or each method of a documented class, has lost its body."""
        for site in self.sites:
            source = content(self.gold, site.path)
            for removable in _removables(source, site.function):
                if not _is_fair_to_remove(removable, self._covered[site.path]):
                    continue
                stubbed = _with_stubs(source, removable.functions)
                if stubbed != source and parse(stubbed):
                    yield self._candidate_at(site, "reimplement", stubbed).but(notes=removable.name)


def _removables(source: bytes, function: Definition) -> Iterator[_Removable]:
    """Yield the function itself and, if it is the first of a few methods, its class."""
    yield _Removable(function.name, function.node, [function])
    class_name = function.name.rpartition(".")[0]
    if not class_name:
        return
    methods = [method for method in definitions(source) if method.name.rpartition(".")[0] == class_name]
    if 1 < len(methods) <= _MOST_METHODS and methods[0].lines == function.lines:
        for node in nodes(source):
            if isinstance(node, ast.ClassDef) and node.name == class_name:
                yield _Removable(class_name, node, methods)


def _is_fair_to_remove(removable: _Removable, covered_lines: set[int]) -> bool:
    """Tell whether the code is documented, of a moderate length, and mostly run by the tests."""
    statement_lines = {
        node.lineno
        for function in removable.functions
        for statement in _body(function.node)
        for node in ast.walk(statement)
        if isinstance(node, ast.stmt)
    }
    length = sum(function.lines.stop - _body(function.node)[0].lineno for function in removable.functions)
    return (
        len(ast.get_docstring(removable.node) or "") >= _SHORTEST_DOCSTRING
        and _FEWEST_BODY_LINES <= length <= _MOST_BODY_LINES
        and len(statement_lines & covered_lines) >= _LEAST_COVERAGE * len(statement_lines)
    )


def _body(function: Function) -> list[ast.stmt]:
    """Return the statements after a function's docstring, or the docstring if there are none."""
    if ast.get_docstring(function) is None:
        return function.body
    return function.body[1:] or function.body


def _with_stubs(source: bytes, functions: list[Definition]) -> bytes:
    """Replace the body of each function by `raise NotImplementedError`, and keep its docstring."""
    lines = source.splitlines(True)
    for function in reversed(functions):
        first = _body(function.node)[0]
        start = min(node.lineno for node in (first, *getattr(first, "decorator_list", ()))) - 1
        indentation = lines[start][: first.col_offset]
        if indentation.strip() or isinstance(getattr(first, "value", None), ast.Constant):
            continue  # The body shares the header's line, or there is nothing to take away.
        line_ending = lines[start][len(lines[start].rstrip(b"\r\n")) :]
        stop = function.lines.stop - 1
        # The comments around the body would tell how it was written.
        while lines[start - 1].lstrip().startswith(b"#") or not lines[start - 1].strip():
            start -= 1
        while stop < len(lines) and lines[stop].startswith(indentation + b"#"):
            stop += 1
        lines[start:stop] = [indentation + b"raise NotImplementedError" + line_ending]
    return b"".join(lines)
