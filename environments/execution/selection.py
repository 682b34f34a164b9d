"""What each of gold's tests touches, and so which tests a change can affect. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from swe_flywheel.environments.analysis.function_diff import Edit, edits
from swe_flywheel.environments.files.trees import Tree, changes_between, folders_of
from swe_flywheel.environments.roles.path_kinds import is_prose
from swe_flywheel.infra.sandbox.protocol import SYMLINK
from swe_flywheel.infra.storage.store import Value

_OPAQUE = "opaque"


class CoverageMap(Value):
    units: list[str]
    """`path:line` for a function, `path` for a file that is read, `folder/`, `fixture NAME`, or `opaque`."""
    tests: dict[str, list[int]]
    """Indices into `units`, with the tests in the order in which they run."""
    shared: list[str]
    """Units that belong to no one test: they run on import, in a shared fixture, or only until a cache is full."""
    volatile: list[str]
    """Names of the shared state that gold's tests change."""
    modules: list[str]
    sought: list[str]
    """Every top-level name that was imported, or tried."""
    dependent: tuple[str, ...] = ()
    """Tests that fail when the suite runs backwards."""


class Affected(NamedTuple):
    tests: set[str]
    files: list[str]
    """The source files whose code is not gold's."""
    read: bool
    """Some test reads a changed file as data."""


class Untrusted(Exception):
    """Says why the whole suite must run."""


class Selector:
    def __init__(self, coverage: CoverageMap, gold: Tree, installed: Collection[str]) -> None:
        self.coverage, self._gold, self._installed = coverage, gold, installed
        self._shared, self._users = set(coverage.shared), defaultdict[str, set[str]](set)
        for test, units in coverage.tests.items():
            for unit in units:
                self._users[coverage.units[unit]].add(test)
        self._lines = defaultdict[str, list[int]](list)
        for path, _, line in (unit.rpartition(":") for unit in {*coverage.units, *coverage.shared}):
            self._lines[path] += [int(line)] if line.isdecimal() else []
        self._groups = [tests for unit, tests in self._users.items() if unit.startswith("fixture ")]
        modules = {test.partition("::")[0] for test in coverage.dependent}
        unordered = {test for test in coverage.tests if test.partition("::")[0] in modules}
        self._always = self._users[_OPAQUE] | unordered

    def affected(self, tree: Tree) -> Affected:
        """Raises `Untrusted`."""
        changed = changes_between(self._gold, tree)
        if changed and _OPAQUE in self._shared:
            raise Untrusted("a subprocess outside any one test")
        found = {path: self._edits(tree, path) for path in changed}
        units = {unit for path, some in found.items() for unit in self._units(path, some)}
        if not units.isdisjoint(self._shared):
            raise Untrusted("code that runs on import, in a shared fixture or behind a cache")
        tests = set[str]().union(*(self._users.get(unit, ()) for unit in units))
        tests |= self._always if changed else set()
        while wider := [group for group in self._groups if not (group.isdisjoint(tests) or group <= tests)]:
            tests = tests.union(*wider)
        return Affected(
            tests, [path for path, some in found.items() if some], any(self._users.get(unit) for unit in changed)
        )

    def _edits(self, tree: Tree, path: str) -> list[Edit]:
        old, new = self._gold.get(path), tree.get(path)
        if any(file and file.mode == SYMLINK for file in (old, new)) or (old and new and old.mode != new.mode):
            raise Untrusted("a link or a file's mode")
        if not path.endswith(".py"):
            if not (is_prose(path) and new):
                raise Untrusted("a data file")
            return []
        if not old and "/" not in path and path.removesuffix(".py") not in self.coverage.sought:
            return []  # An agent's own script, which only changed code could import.
        if not (old and new) or (found := edits(self._gold, tree, path)) is None:
            raise Untrusted("module-level code")
        if any(
            one.reaches_out(self._installed) or one.mentions().intersection(self.coverage.volatile) for one in found
        ):
            raise Untrusted("state that tests share")
        return found

    def _units(self, path: str, found: list[Edit]) -> Iterable[str]:
        listings = [f"{folder}/" for folder in (".", *folders_of(path))] if path not in self._gold else []
        functions = (f"{path}:{line}" for edit in found for line in self._lines.get(path, ()) if line in edit.lines())
        return path, *listings, *functions
