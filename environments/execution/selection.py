"""Test selection: which of a suite's tests a patch can affect.

One instrumented run of gold gives a coverage map, which lists the *units* that each test touches, itself or through its
fixtures: the functions it enters, the files and folders it reads, and the fixtures it shares. A patched tree is
compared with gold, not with the starting tree, since every required test is known to pass with gold. Its differences
are turned into units, and the tests that touch any of them are selected. So are the tests that start a subprocess,
which the map cannot see into, the whole module of any test that depends on the order, and the tests that read a changed
file's docstrings. The selection then grows until it holds either all or none of the tests that share each fixture.
Whenever the map cannot vouch for the remaining tests, `UntrustedSelection` is raised and the whole suite runs: for a
change to module-level code, a data file, a link or a file's mode; to code that runs on import or behind a cache; or to
a function that may change state that tests share.

Nothing here runs a sandbox.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.function_diff import FileEdits, file_edits
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.coverage_units import FIXTURE_PREFIX, OPAQUE
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, folders_of
from swe_flywheel.environments.roles.path_kinds import is_prose
from swe_flywheel.infra.sandbox.protocol import SYMLINK
from swe_flywheel.infra.storage.records import Value


class CoverageMap(Value):
    """The units that each of gold's tests touches."""

    units: list[str]
    """Named as `guest.rules.coverage_units` describes."""
    tests: dict[str, list[int]]
    """Indices into `units`, with the tests in the order in which they run."""
    shared: list[str]
    """Units that belong to no one test: they run on import, or only until a cache is full."""
    volatile: list[str]
    """Names of the shared state that gold's tests change."""
    modules: list[str]
    """The dependencies that collecting the tests loads."""
    sought: list[str]
    """Every top-level name that was imported, or tried."""
    inherited: list[str]
    """The private names that the project's classes get from other packages."""
    dependent: tuple[str, ...] = ()
    """Tests that fail when the suite runs backwards."""


class Affected(NamedTuple):
    """The tests that a patch can affect, and through what."""

    tests: set[str]
    files: list[str]
    """The source files whose code is not gold's."""
    read: bool
    """Some test reads a changed file as data."""
    reworded: Sequence[str] = ()
    """The files with other docstrings than gold's. The map cannot tell who reads those, so `tests` lacks them."""


class UntrustedSelection(Exception):
    """No selection can be trusted, so the whole suite must run. The message says what kind of change caused that."""


class Selector:
    """Selects tests for patches to one gold tree. `installed` are the top-level modules of its dependencies."""

    def __init__(self, coverage: CoverageMap, gold: Tree, installed: Collection[str]) -> None:
        self.coverage = coverage
        self._gold = gold
        self._installed = installed
        self._shared_units = set(coverage.shared)
        self._tests_of = defaultdict[str, set[str]](set)
        for test, indices in coverage.tests.items():
            for index in indices:
                self._tests_of[coverage.units[index]].add(test)
        self._function_lines = defaultdict[str, list[int]](list)
        for unit in {*coverage.units, *coverage.shared}:
            path, _, line = unit.rpartition(":")
            if line.isdecimal():
                self._function_lines[path].append(int(line))
        self._fixture_groups = [tests for unit, tests in self._tests_of.items() if unit.startswith(FIXTURE_PREFIX)]
        ordered_modules = {TestId(test).path for test in coverage.dependent}
        in_ordered_modules = {test for test in coverage.tests if TestId(test).path in ordered_modules}
        self._always_selected = self._tests_of[OPAQUE] | in_ordered_modules

    def affected(self, tree: Tree) -> Affected:
        """Select the tests whose outcome on `tree` may differ from gold's, or raise `UntrustedSelection`."""
        changed = changes_between(self._gold, tree)
        if changed and OPAQUE in self._shared_units:
            raise UntrustedSelection("a subprocess outside any one test")
        edits_by_path = {path: self._edits(tree, path) for path in changed}
        units = {unit for path, edits in edits_by_path.items() for unit in self._units(path, edits)}
        if not units.isdisjoint(self._shared_units):
            raise UntrustedSelection("code that runs on import or behind a cache")
        tests = {test for unit in units for test in self._tests_of.get(unit, ())}
        if changed:
            tests |= self._always_selected
        return Affected(
            tests=self.with_fixture_groups(tests),
            files=[path for path, edits in edits_by_path.items() if edits.changes_code()],
            read=any(self._tests_of.get(path) for path in changed),
            reworded=[path for path, edits in edits_by_path.items() if edits.has_other_docstrings],
        )

    def with_fixture_groups(self, tests: set[str]) -> set[str]:
        """Add the tests that share a fixture with a selected one, until there are no more."""
        while partial := [group for group in self._fixture_groups if not (group.isdisjoint(tests) or group <= tests)]:
            tests = tests.union(*partial)
        return tests

    def _edits(self, tree: Tree, path: str) -> FileEdits:
        """Find how a changed file differs from gold's, or raise `UntrustedSelection`."""
        old, new = self._gold.get(path), tree.get(path)
        is_link = any(file and file.mode == SYMLINK for file in (old, new))
        if is_link or (old and new and old.mode != new.mode):
            raise UntrustedSelection("a link or a file's mode")
        if not path.endswith(".py"):
            if not (is_prose(path) and new):
                raise UntrustedSelection("a data file")
            return FileEdits()
        if not old and "/" not in path and path.removesuffix(".py") not in self.coverage.sought:
            return FileEdits()  # An agent's own script, which only changed code could import.
        edits = file_edits(self._gold, tree, path, self.coverage.inherited) if old and new else None
        if edits is None:
            raise UntrustedSelection("module-level code")
        for edit in edits.functions:
            if edit.adds_global_effects(self._installed) or edit.mentions().intersection(self.coverage.volatile):
                raise UntrustedSelection("state that tests share")
        return edits

    def _units(self, path: str, edits: FileEdits) -> list[str]:
        """List the units that a changed file alters: itself, its edited functions and, if it is new, its folders."""
        lines = self._function_lines.get(path, ())
        units = [path, *(f"{path}:{line}" for edit in edits.functions for line in lines if line in edit.lines())]
        if path not in self._gold:
            units += [f"{folder}/" for folder in (".", *folders_of(path))]
        return units
