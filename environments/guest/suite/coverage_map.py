"""Mapping each test to the functions that it enters, the files that it opens and its fixtures."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Tuple, Union

from ..rules.coverage_units import FIXTURE_PREFIX, OPAQUE
from ..runtime.loaded_modules import ImportWatcher, is_project_module, loaded_dependencies
from .monitor import write_output
from .pytest_internals import PRIVATE_PACKAGE
from .shared_state import CACHE_PREFIX, LRU_CACHE, SharedState

if TYPE_CHECKING:
    from ..runtime.messages import CoverageReply

Unit = Union[str, Tuple[str, int]]
"""A function as its file and first line, or any other unit as its name. Paths are absolute."""

_OPAQUE_EVENTS = {
    *("subprocess.Popen", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.system"),
    *("_posixsubprocess.fork_exec", "ctypes.dlopen", "sys.setprofile"),
}
"""Audit events after which code may run that the profiler does not see."""
_WATCHED_EVENTS = {*_OPAQUE_EVENTS, "import", "open", "os.listdir", "os.scandir"}
_RUNNER_MODULES = ("importlib._bootstrap", "importlib.metadata", "_frozen_importlib", f"{PRIVATE_PACKAGE}.")


class Fixture(NamedTuple):
    """Set-up or tear-down that serves several tests."""

    name: str


Owner = Union[str, Fixture, None]
"""Whom the running code is counted for: a test, a fixture, or nobody."""


class CoverageMapper:
    """Counts how often each test touches each unit, from its creation on, and writes `map.json`.

    What a fixture touches counts for each test that uses it. What runs for nobody, or to fill a cache, is shared.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._sources = {f"/work/{path}" for path in paths}
        self._counts: dict[str | Fixture, Counter[Unit]] = defaultdict(Counter)
        self._fixtures_of: dict[str | Fixture, set[Fixture]] = defaultdict(set)
        self.owner: Owner = None
        self._starters: dict[int, Owner] = {}
        """Who started each thread. What a thread does later, during other tests, may still be for that owner."""
        self._units_in_threads: dict[Owner, set[Unit]] = defaultdict(set)
        self._imports = ImportWatcher()
        self._shared: Counter[Unit] = Counter()
        self._current = self._shared
        """The counts of the owner, or the shared ones."""
        self._cached_functions: set[Unit] = set()
        self._cache_filler: FrameType | None = None
        """The outermost running frame of a function that is behind an `lru_cache`."""
        sys.meta_path.insert(0, self._imports)
        # A profiler and not a tracer, since doctest switches tracers off.
        self._profiler = self._on_event
        threading.setprofile(self._profiler)
        sys.setprofile(self._profiler)
        sys.addaudithook(self._on_audit)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        """Count each call of a function of the source.

        Reading `f_code` runs the audit hook, which is slow, so no other event does that.
        """
        if event == "call":
            code = frame.f_code
            if code.co_filename in self._sources and code.co_name != "<module>":
                unit = code.co_filename, code.co_firstlineno
                if self._cache_filler is None and unit in self._cached_functions:
                    self._cache_filler = frame
                self._touch(unit)
        elif event == "return" and frame is self._cache_filler:
            self._cache_filler = None

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Count the tree's files and folders that are read, and whatever hides code from the profiler."""
        if event not in _WATCHED_EVENTS:
            return
        starts_workers = event == "import" and arguments[0].endswith(("popen_spawn_posix", "forkserver"))
        if event == "sys.setprofile" and sys._getframe(1).f_globals is vars(threading):  # A new thread takes ours.
            self._starters[threading.get_ident()] = self.owner
        elif event in _OPAQUE_EVENTS or starts_workers:
            if not _is_importing_a_dependency(sys._getframe(1)):
                self._touch(OPAQUE)
        elif event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))
            if event != "open":
                path += "/"
            by_runner = sys._getframe(1).f_globals.get("__name__", "").startswith(_RUNNER_MODULES)
            if path.startswith("/work/") and not (by_runner and path.endswith((".py", ".pyc", "/"))):
                self._touch(path)

    def _touch(self, unit: Unit) -> None:
        """Count a unit for its owner, and note it for whoever started this thread."""
        counts = self._shared if self._cache_filler else self._current
        counts[unit] += 1
        if self._starters and threading.get_ident() in self._starters:
            self._units_in_threads[self._starters[threading.get_ident()]].add(unit)

    def count_for(self, owner: Owner) -> None:
        """Count what runs from now on for this owner."""
        self._restore_profiler()
        self.owner = owner
        self._current = self._shared if owner is None else self._counts[owner]

    def note_use(self, user: str | Fixture, fixture: Fixture) -> None:
        """Note that whatever a fixture touches can decide a test, or the tests of another fixture."""
        self._fixtures_of[user].add(fixture)

    def note_link(self, test: str, name: str) -> None:
        """Note a fixture through which a test could affect others."""
        self._counts[test][FIXTURE_PREFIX + name] = 1

    def write_map(self, run_tests: Callable[[], object]) -> NoReturn:
        """Run the tests twice, write the map and exit.

        What the second pass does less often, as when a cache is full, belongs to no one test and counts as shared.
        """
        cached = (getattr(value, "__wrapped__", None) for value in gc.get_objects() if type(value) is LRU_CACHE)
        codes = (getattr(function, "__code__", None) for function in cached)
        self._cached_functions = {(code.co_filename, code.co_firstlineno) for code in codes if type(code) is CodeType}
        dependencies = loaded_dependencies()
        state = SharedState()
        first = self._count(run_tests)
        volatile = sorted(name for name in state.changes() if not name.startswith(CACHE_PREFIX))
        second = self._count(run_tests)
        shared = set(self._shared)
        for owner, counts in first.items():
            shared |= {unit for unit, count in counts.items() if count > second[owner][unit]} - {OPAQUE}
        for starter, later_units in list(self._units_in_threads.items()):
            (shared if starter is None else first[starter]).update(set(later_units))
        indices: dict[str, int] = {}
        tests = {}
        unused = {owner for owner in first if isinstance(owner, Fixture)}
        for test in [owner for owner in first if isinstance(owner, str)]:
            fixtures = self._all_fixtures_of(test)
            unused -= fixtures
            units = set(first[test]).union(*(first[fixture] for fixture in fixtures))
            tests[test] = [indices.setdefault(name, len(indices)) for name in sorted(map(_unit_name, units))]
        shared.update(*(first[fixture] for fixture in unused))
        reply: CoverageReply = {
            "units": list(indices),
            "tests": tests,
            "shared": sorted(map(_unit_name, shared)),
            "volatile": volatile,
            "modules": dependencies,
            "sought": sorted(self._imports.names),
            "inherited": sorted(_inherited_private_names()),
        }
        write_output("map.json", reply)
        os._exit(0)

    def _all_fixtures_of(self, test: str) -> set[Fixture]:
        """Return the fixtures that a test uses, and those that they use."""
        fixtures = self._fixtures_of[test]
        while further := {used for fixture in fixtures for used in self._fixtures_of[fixture]} - fixtures:
            fixtures = fixtures | further
        return fixtures

    def _count(self, run_tests: Callable[[], object]) -> dict[str | Fixture, Counter[Unit]]:
        """Run each test once, and return the counts of each owner."""
        self._counts = defaultdict(Counter)
        run_tests()
        self.count_for(None)
        return self._counts

    def _restore_profiler(self) -> None:
        """Install the profiler again if something, such as a recursion error, removed it. That counts as opaque."""
        if sys.getprofile() is not self._profiler:
            sys.setprofile(self._profiler)


def _is_importing_a_dependency(frame: FrameType | None) -> bool:
    """Say whether a frame runs for the top level of another package's module, as when one loads its C library."""
    while frame and not frame.f_code.co_filename.startswith("/work/"):
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.endswith(".py"):
            return frame.f_globals.get("__name__") != "__main__"
        frame = frame.f_back
    return False


def _inherited_private_names() -> set[str]:
    """Return the private names that the project's classes get from classes of other packages."""
    project = {name for name, module in list(sys.modules.items()) if is_project_module(module)}

    def is_projects(cls: type) -> bool:
        module = vars(cls).get("__module__")
        return isinstance(module, str) and module in project

    classes = [value for value in gc.get_objects() if issubclass(type(value), type) and is_projects(value)]
    foreign = [base for cls in classes for base in type.mro(cls) if not is_projects(base)]
    return {name for base in foreign for name in vars(base) if name[:1] == "_" != name[-1:]}


def _unit_name(unit: Unit) -> str:
    """Name a unit as the map does, with its path relative to the tree."""
    name = f"{unit[0]}:{unit[1]}" if isinstance(unit, tuple) else unit
    if name.startswith("/work/"):
        return name[len("/work/") :] or "./"
    return name
