"""Synthetic candidates: code that the tests run, broken or taken away."""

import ast
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.mutations import changes_the_meaning, mutations_of
from swe_flywheel.environments.analysis.syntax import Definition, Function, code_hash, definitions, nodes, parse
from swe_flywheel.environments.candidates.commits import candidate_from
from swe_flywheel.environments.execution.run_tests import Recording
from swe_flywheel.environments.files.deltas import apply_delta
from swe_flywheel.environments.files.trees import content, load_tree
from swe_flywheel.environments.patches.unified_diff import hunks
from swe_flywheel.environments.records import Candidate, Task
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.infra.storage.blobs import Blobs

_TRIES_PER_LINE = 3
_SHORTEST_BODY, _LONGEST_BODY, _MOST_METHODS = 3, 120, 8
_SHORTEST_DOCSTRING = 30
_LEAST_COVERED = 0.7


class MutationSite(NamedTuple):
    path: str
    function: Definition


class Bug(NamedTuple):
    """An admitted mutation, and a call that shows it."""

    task: Task
    call: str


class Synthesis:
    """Each stream has a stable order, so that mining again gives the same tasks."""

    def __init__(self, blobs: Blobs, source: str, snapshot: str, recording: Recording) -> None:
        self._blobs, self._source, self._snapshot = blobs, source, snapshot
        self.gold = load_tree(blobs, snapshot)
        self._covered = {path: set(lines) for path, lines in recording.lines.items()}
        found = [
            MutationSite(path, one) for path in sorted(self._covered) for one in definitions(content(self.gold, path))
        ]
        tested = [site for site in found if not self._covered[site.path].isdisjoint(site.function.lines)]
        self.sites = sorted(tested, key=lambda site: stable_seed(site.path, site.function.name))

    def candidate(self, kind: Kind, sources: dict[str, bytes]) -> Candidate:
        start = {**self.gold, **{path: File(data, self.gold[path].mode) for path, data in sources.items()}}
        return candidate_from(self._blobs, self._source, kind, self._snapshot, start, self.gold, list(sources))

    def covered_lines(self, site: MutationSite) -> list[int]:
        return sorted(self._covered[site.path].intersection(site.function.lines))

    def mutations(self, changes: Collection[str]) -> Iterator[Candidate]:
        """The functions take turns, each with the kind of change that has been least used. No line is
        taken twice before all have been taken once."""
        used, tried, taken = Counter[str](), Counter[tuple[str, int]](), set()
        for turn in range(_TRIES_PER_LINE):
            sites = self.sites
            while sites:
                sites, waiting = [], sites
                for site in waiting:
                    path, source = site.path, content(self.gold, site.path)
                    options = [
                        one
                        for one in mutations_of(source, site.function.lines)
                        if one.kind in changes and one.line in self._covered[path]
                        if tried[path, one.line] <= turn and (path, one.line, one.kind) not in taken
                    ]
                    if not options:
                        continue
                    chosen = min(options, key=lambda one: (used[one.kind], stable_seed(one.after)))
                    sites.append(site)
                    used[chosen.kind] += 1
                    tried[path, chosen.line] += 1
                    taken.add((path, chosen.line, chosen.kind))
                    if changes_the_meaning(site.function, mutant := chosen.applied(source)):
                        yield self._at(site, self.candidate("mutation", {path: mutant})).but(change=chosen.kind)

    def _at(self, site: MutationSite, candidate: Candidate) -> Candidate:
        return candidate.but(focus=f"{site.path}::{site.function.name}", code=code_hash(site.function.node))

    def reimplementations(self) -> Iterator[Candidate]:
        """Documented functions, and documented classes with all their methods, that are left to be written."""
        for site in self.sites:
            source, seen = content(self.gold, site.path), self._covered[site.path]
            for name, owner, parts in _wholes(source, site.function):
                bodies = [statement for part in parts for statement in _body(part.node)]
                steps = {n.lineno for one in bodies for n in ast.walk(one) if isinstance(n, ast.stmt)}
                length = sum(part.lines.stop - _body(part.node)[0].lineno for part in parts)
                documented = len(ast.get_docstring(owner) or "") >= _SHORTEST_DOCSTRING
                tested = len(steps & seen) >= _LEAST_COVERED * len(steps)
                sized = _SHORTEST_BODY <= length <= _LONGEST_BODY
                if documented and tested and sized and parse(stub := _stubbed(source, parts)) and stub != source:
                    yield self._at(site, self.candidate("reimplement", {site.path: stub})).but(notes=name)


def combination(blobs: Blobs, bugs: Sequence[Bug]) -> Candidate:
    """Each bug alone fails its own tests, so a patch has to mend them all."""
    first, gold, edits = bugs[0].task, load_tree(blobs, bugs[0].task.snapshot), []
    for bug in bugs:
        path = bug.task.focus.partition("::")[0]
        mutant = content(apply_delta(gold, blobs.get_json(bug.task.delta)), path)
        lines, spans = mutant.splitlines(True), hunks(content(gold, path), mutant)
        edits += [(path, old.start, old.stop, lines[new.start - 1 : new.stop - 1]) for old, new in spans]
    sources = {path: content(gold, path).splitlines(True) for path, *_ in edits}
    for path, start, stop, lines in sorted(edits, reverse=True):
        sources[path][start - 1 : stop - 1] = lines
    broken = {**gold, **{path: File(b"".join(lines), gold[path].mode) for path, lines in sources.items()}}
    candidate = candidate_from(blobs, first.source, "combined", first.snapshot, broken, gold, list(sources))
    return candidate.but(focus=first.focus, code=first.code, leads=tuple(bug.call for bug in bugs))


def bug_groups(bugs: Iterator[Bug], across_files: bool) -> Iterator[list[Bug]]:
    """Twos and threes from one split, each bug in one group, and no two in one file or with one symptom."""

    def place(bug: Bug) -> str:
        return bug.task.focus.partition("::")[0] if across_files else bug.task.focus

    sizes, forming = itertools.cycle((2, 2, 3)), list[tuple[int, list[Bug]]]()
    for bug in bugs:
        for size, group in forming:
            apart = all(place(bug) != place(other) and bug.call != other.call for other in group)
            if apart and (group[0].task.split, group[0].task.snapshot) == (bug.task.split, bug.task.snapshot):
                group.append(bug)
                if len(group) == size:
                    forming.remove((size, group))
                    yield group
                break
        else:
            forming.append((next(sizes), [bug]))
    yield from (group for _, group in forming if len(group) > 1)


def _body(function: Function) -> list[ast.stmt]:
    """What follows the docstring, or the docstring if nothing does."""
    return (function.body[1:] if ast.get_docstring(function) is not None else function.body) or function.body


def _wholes(source: bytes, function: Definition) -> Iterator[tuple[str, Function | ast.ClassDef, list[Definition]]]:
    """The function itself, and its class if it is the first method."""
    yield function.name, function.node, [function]
    owner = function.name.rpartition(".")[0]
    methods = [one for one in definitions(source) if owner and one.name.rpartition(".")[0] == owner]
    if 1 < len(methods) <= _MOST_METHODS and methods[0].lines == function.lines:
        yield from ((owner, n, methods) for n in nodes(source) if isinstance(n, ast.ClassDef) and n.name == owner)


def _stubbed(source: bytes, functions: list[Definition]) -> bytes:
    lines = source.splitlines(True)
    for function in reversed(functions):
        first = _body(function.node)[0]
        start = min(part.lineno for part in (first, *getattr(first, "decorator_list", ()))) - 1
        line = lines[start]
        if line[: first.col_offset].strip() or isinstance(getattr(first, "value", None), ast.Constant):
            continue  # It shares the header's line, or there is nothing to take away.
        stop = function.lines.stop - 1
        # The comments around the body would tell how it was written.
        while lines[start - 1].lstrip().startswith(b"#") or not lines[start - 1].strip():
            start -= 1
        while stop < len(lines) and lines[stop].startswith(line[: first.col_offset] + b"#"):
            stop += 1
        ending = line[len(line.rstrip(b"\r\n")) :]
        lines[start:stop] = [line[: first.col_offset] + b"raise NotImplementedError" + ending]
    return b"".join(lines)
