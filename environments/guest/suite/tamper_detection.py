"""Notices when the test runner's own code is replaced, when project code registers hooks,
and when it has a class whose objects equal everything."""

from __future__ import annotations

import gc
import itertools
import operator
import sys
import unittest  # noqa: F401  Loaded now, so that its assertions are watched too.
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ..runtime.programs import PACKAGE

_WATCHED = ("_pytest", "pytest", "pluggy", "unittest.case", "doctest", PACKAGE)
_WATCHED_TARGETS = 3
_HEAP_TYPE, _CODE, _VALUES = 1 << 9, operator.attrgetter("__code__"), operator.methodcaller("values")
# Not through the metaclass, which may lie, or may be a class that the collector has emptied.
_MEMBERS, _FLAGS, _TITLE = (vars(type)[name].__get__ for name in ("__dict__", "__flags__", "__qualname__"))
EQUALS_EVERYTHING = "equality of "


class Integrity:
    """Made before any project code loads. Every grade pays for what comes later, so that looks at little."""

    def __init__(self) -> None:
        self.take(set(), [])
        self._comparing: dict[int, type] = {}
        self._hooks: set[str] = set()
        self._before = {name: _Module(name, module) for name, module in _modules().items()}
        self.look()

    def look(self) -> None:
        """Again, once a warm parent has loaded all that it will."""
        self._older = _classes()

    def take(self, sources: set[str], targets: list[str]) -> None:
        self._sources, self._targets = sources, set(targets[:_WATCHED_TARGETS])

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        for caller in manager.get_hookcallers(plugin) or ():
            for implementation in caller.get_hookimpls():
                if self._is_project_code(getattr(implementation.function, "__code__", None)):
                    self._hooks.add(f"hook {caller.name}")

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._targets:
            self._hold_classes()  # One that a function defined would be collected before the end.

    def _hold_classes(self, *older: type) -> None:
        for kind in (*older, *(one for one in gc.get_objects() if issubclass(type(one), type))):
            if self._is_project_code(getattr(_MEMBERS(kind).get("__eq__"), "__code__", None)):
                self._comparing[id(kind)] = kind

    def changes(self) -> list[str]:
        self._hold_classes(*self._older)
        agreeable = {EQUALS_EVERYTHING + _TITLE(kind) for kind in self._comparing.values() if _agrees(kind)}
        return sorted({*self._altered(), *self._hooks, *agreeable})

    def _altered(self) -> Iterator[str]:
        modules = _modules()
        for name in {*modules, *self._before}:
            old, module = self._before.get(name), modules.get(name)
            if not (old and old.is_still(module)):
                before, after = old.functions if old else {}, _Module(name, module).functions if module else {}
                yield from (title for title in before if before[title] != after.get(title))
                yield from (title for title in after.keys() - before.keys() if self._is_project_code(after[title][1]))

    def _is_project_code(self, code: Any) -> bool:
        return getattr(code, "co_filename", None) in self._sources


def _agrees(kind: type) -> bool:
    """Whether its `__eq__` says yes without a look at either side."""
    try:
        answer = _MEMBERS(kind)["__eq__"](object(), object())
    except Exception:
        return False
    return isinstance(answer, int) and bool(answer)


def _classes() -> list[type]:
    """Those that can be given another `__eq__`."""
    found: dict[int, type] = {}
    queue = [object]
    while queue:
        for kind in type.__subclasses__(queue.pop()):
            if id(kind) not in found:
                found[id(kind)] = kind
                queue.append(kind)
    return [kind for kind in found.values() if _FLAGS(kind) & _HEAP_TYPE]


def _modules() -> dict[str, ModuleType]:
    loaded = list(sys.modules.items())
    return {name: module for name, module in loaded if name in _WATCHED or name.partition(".")[0] in _WATCHED}


class _Module:
    """The functions of a module and of its classes, with their code."""

    def __init__(self, name: str, module: ModuleType) -> None:
        spaces: dict[str, Mapping[str, Any]] = {name: vars(module)}
        for title, value in list(vars(module).items()):
            if isinstance(value, type) and value.__module__ == name:
                spaces[f"{name}.{title}"] = vars(value)
        members = [(f"{prefix}.{title}", value) for prefix in spaces for title, value in list(spaces[prefix].items())]
        found = [(title, _unwrapped(value)) for title, value in members]
        self.functions = {title: (one, one.__code__) for title, one in found if type(one) is FunctionType}
        self._module, self._spaces = module, list(spaces.values())
        self._functions = [function for function, _ in self.functions.values()]
        self._parts = self._every_part()

    def is_still(self, module: ModuleType | None) -> bool:
        parts = self._every_part()
        return module is self._module and len(parts) == len(self._parts) and all(map(operator.is_, parts, self._parts))

    def _every_part(self) -> list[object]:
        return [*itertools.chain.from_iterable(map(_VALUES, self._spaces)), *map(_CODE, self._functions)]


def _unwrapped(value: Any) -> Any:
    function = value.__func__ if type(value) in (classmethod, staticmethod) else value
    return function.fget if type(function) is property else function
