"""A pytest plugin that maps each test to the functions that it enters, the files that it opens and its fixtures."""

from __future__ import annotations

import gc
import json
import os
import sys
import threading
from collections import Counter
from collections.abc import Generator
from types import FrameType
from typing import TYPE_CHECKING, Any, Tuple, Union

import pytest

from ..rules.coverage_units import FIXTURE_PREFIX, OPAQUE
from ..runtime.loaded_modules import ImportWatcher, loaded_dependencies
from .pytest_internals import PRIVATE_PACKAGE, active_fixtures, runs_class_setup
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
_RUNNER_MODULES = ("importlib._bootstrap", "importlib.metadata", "_frozen_importlib", f"{PRIVATE_PACKAGE}.")
_IMMUTABLE = (str, bytes, int, float, bool)


class CoverageMapper:
    """Counts how often each test touches each unit, from its creation on, and writes `map.json`.

    What runs outside any test, in a shared fixture or to fill a cache is counted as shared.
    """

    def __init__(self, sources: set[str]) -> None:
        self._sources = sources
        self._imports = ImportWatcher()
        self._shared: Counter[Unit] = Counter()
        self._current = self._shared
        """The counts of the test that is running, or the shared ones."""
        self._cached_code_ids: set[int] = set()
        self._cache_filler: FrameType | None = None
        """The outermost running frame of a function that is behind an `lru_cache`."""
        sys.meta_path.insert(0, self._imports)
        # A profiler and not a tracer, since doctest switches tracers off.
        self._profiler = self._on_event
        threading.setprofile(self._profiler)
        sys.setprofile(self._profiler)
        sys.addaudithook(self._on_audit)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        """Count each call of a function of the source."""
        code = frame.f_code
        if event == "call" and code.co_filename in self._sources and code.co_name != "<module>":
            if self._cache_filler is None and id(code) in self._cached_code_ids:
                self._cache_filler = frame
            counts = self._shared if self._cache_filler else self._current
            counts[code.co_filename, code.co_firstlineno] += 1
        elif event == "return" and frame is self._cache_filler:
            self._cache_filler = None

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Count the tree's files and folders that are read, and whatever hides code from the profiler."""
        starts_workers = event == "import" and arguments[0].endswith(("popen_spawn_posix", "forkserver"))
        if event in _OPAQUE_EVENTS or starts_workers:
            self._current[OPAQUE] = 1
        elif event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))
            if event != "open":
                path += "/"
            by_runner = sys._getframe(1).f_globals.get("__name__", "").startswith(_RUNNER_MODULES)
            if path.startswith("/work/") and not (by_runner and path.endswith((".py", ".pyc", "/"))):
                counts = self._shared if self._cache_filler else self._current
                counts[path] += 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None]:
        """Count the set-up and tear-down of a fixture that outlives one test as shared."""
        test_counts = self._current
        outlives_the_test = fixturedef.scope != "function"
        if outlives_the_test:
            self._current = self._shared
        yield
        self._current = test_counts
        if outlives_the_test:
            fixturedef.addfinalizer(self._count_as_shared)  # The last finaliser to be added is the first to run.

    def _count_as_shared(self) -> None:
        self._current = self._shared

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Note the fixtures through which this test could affect others."""
        for name, scope, value in active_fixtures(item):
            if _links_tests(item, name, scope, value):
                self._current[FIXTURE_PREFIX + name] = 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Run the tests twice, write the map and exit.

        What the second pass does differently, as when a cache is full, belongs to no one test and counts as shared.
        """
        cached = (getattr(value, "__wrapped__", None) for value in gc.get_objects() if type(value) is LRU_CACHE)
        self._cached_code_ids = {id(getattr(function, "__code__", None)) for function in cached}
        dependencies = loaded_dependencies()
        state = SharedState()
        first = self._run_tests(session.items)
        volatile = sorted(name for name in state.changes() if not name.startswith(CACHE_PREFIX))
        second = self._run_tests(session.items)
        shared = set(self._shared)
        for test, counts in first.items():
            shared |= {unit for unit in {*counts, *second[test]} if counts[unit] != second[test][unit]} - {OPAQUE}
        indices: dict[str, int] = {}
        tests = {}
        for test, counts in first.items():
            tests[test] = [indices.setdefault(_unit_name(unit), len(indices)) for unit in counts]
        reply: CoverageReply = {
            "units": list(indices),
            "tests": tests,
            "shared": sorted(map(_unit_name, shared)),
            "volatile": volatile,
            "modules": dependencies,
            "sought": sorted(self._imports.names),
        }
        with open("/out/map.json", "w") as file:
            json.dump(reply, file)
        os._exit(0)

    def _run_tests(self, items: list[pytest.Item]) -> dict[str, Counter[Unit]]:
        """Run each test once, and return its counts."""
        counts: dict[str, Counter[Unit]] = {}
        for item, following in zip(items, [*items[1:], None]):
            self._restore_profiler()
            self._current = counts.setdefault(item.nodeid, Counter())
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            self._restore_profiler()
        return counts

    def _restore_profiler(self) -> None:
        """Install the profiler again if something, such as a recursion error, removed it. That counts as opaque."""
        if sys.getprofile() is not self._profiler:
            sys.setprofile(self._profiler)


def _links_tests(item: Any, name: str, scope: str, value: object) -> bool:
    """Say whether tests can affect each other through a fixture. One without a value may set up a class or module."""
    if runs_class_setup(name):
        return bool(item.cls.setUpClass.__module__.partition(".")[0] != "unittest")
    if value is None:
        return scope in ("class", "module")
    return scope != "function" and not isinstance(value, _IMMUTABLE) and PRIVATE_PACKAGE not in repr(type(value))


def _unit_name(unit: Unit) -> str:
    """Name a unit as the map does, with its path relative to the tree."""
    name = f"{unit[0]}:{unit[1]}" if isinstance(unit, tuple) else unit
    if name.startswith("/work/"):
        return name[len("/work/") :] or "./"
    return name
