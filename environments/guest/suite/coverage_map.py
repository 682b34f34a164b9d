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
from typing import Any

import pytest

from ..runtime.preload import Sought, dependencies
from .shared_state import CACHE, CACHED, State

_UNSEEN = {"subprocess.Popen", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.system", "sys.setprofile"}
_UNSEEN |= {"_posixsubprocess.fork_exec", "ctypes.dlopen"}
_RUNNER = ("importlib._bootstrap", "importlib.metadata", "_frozen_importlib", "_pytest.")
_IMMUTABLE = (str, bytes, int, float, bool)
OPAQUE = "opaque"


class Mapper:
    """A unit is `path:line` for a function, `path` for a file, `folder/` for a listing, or `fixture NAME`."""

    def __init__(self, sources: set[str]) -> None:
        self._sources, self._sought = sources, Sought()
        self._shared: Counter[Any] = Counter()
        self._counts = self._shared
        self._cached: set[int] = set()
        self._filling: FrameType | None = None
        sys.meta_path.insert(0, self._sought)
        # A profiler and not a tracer, since doctest switches tracers off.
        self._profiler = self._on_event
        threading.setprofile(self._profiler)
        sys.setprofile(self._profiler)
        sys.addaudithook(self._on_audit)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if event == "call" and code.co_filename in self._sources and code.co_name != "<module>":
            if self._filling is None and id(code) in self._cached:
                self._filling = frame
            (self._shared if self._filling else self._counts)[code.co_filename, code.co_firstlineno] += 1
        elif event == "return" and frame is self._filling:
            self._filling = None

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _UNSEEN or (event == "import" and arguments[0].endswith(("popen_spawn_posix", "forkserver"))):
            self._counts[OPAQUE] = 1
        elif event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0] or ".")) + ("" if event == "open" else "/")
            by_runner = sys._getframe(1).f_globals.get("__name__", "").startswith(_RUNNER)
            if path.startswith("/work/") and not (by_runner and path.endswith((".py", ".pyc", "/"))):
                (self._shared if self._filling else self._counts)[path] += 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None]:
        own, is_shared = self._counts, fixturedef.scope != "function"
        self._counts = self._shared if is_shared else own
        yield
        self._counts = own
        if is_shared:  # The last finaliser to be added is the first to run.
            fixturedef.addfinalizer(lambda: setattr(self, "_counts", self._shared))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        for name, fixture in getattr(getattr(item, "_request", None), "_fixture_defs", {}).items():
            if _is_shared(item, name, fixture):
                self._counts[f"fixture {name}"] = 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """What a second pass does differently, as when a cache is full, belongs to no one test."""
        caches = (one for one in gc.get_objects() if type(one) is CACHE)
        self._cached = {id(getattr(getattr(one, "__wrapped__", None), "__code__", None)) for one in caches}
        modules, state = dependencies(), State()
        first = self._pass(session.items)
        volatile = sorted(name for name in state.changes() if not name.startswith(CACHED))
        second = self._pass(session.items)
        shared = set(self._shared)
        for test, counts in first.items():
            shared |= {unit for unit in {*counts, *second[test]} if counts[unit] != second[test][unit]} - {OPAQUE}
        numbers: dict[str, int] = {}
        tests = {test: [numbers.setdefault(_name(one), len(numbers)) for one in units] for test, units in first.items()}
        document = {"units": list(numbers), "tests": tests, "shared": sorted(map(_name, shared)), "volatile": volatile}
        with open("/out/map.json", "w") as file:
            json.dump({**document, "modules": modules, "sought": sorted(self._sought.names)}, file)
        os._exit(0)

    def _pass(self, items: list[pytest.Item]) -> dict[str, Counter[Any]]:
        found: dict[str, Counter[Any]] = {}
        for item, following in zip(items, [*items[1:], None]):
            self._keep_watching()
            self._counts = found.setdefault(item.nodeid, Counter())
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            self._keep_watching()
        return found

    def _keep_watching(self) -> None:
        if sys.getprofile() is not self._profiler:  # A recursion error, for one, takes it away.
            sys.setprofile(self._profiler)


def _is_shared(item: Any, name: str, fixture: Any) -> bool:
    """Whether tests can reach each other through it. One that gives no value may set up its class or module."""
    value = (fixture.cached_result or [None])[0]
    if name.startswith("_unittest_setUpClass"):
        return bool(item.cls.setUpClass.__module__.partition(".")[0] != "unittest")
    if value is None:
        return fixture.scope in ("class", "module")
    return fixture.scope != "function" and not isinstance(value, _IMMUTABLE) and "_pytest" not in repr(type(value))


def _name(unit: Any) -> str:
    name = f"{unit[0]}:{unit[1]}" if isinstance(unit, tuple) else str(unit)
    return name[len("/work/") :] or "./" if name.startswith("/work/") else name
