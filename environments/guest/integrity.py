"""Notices when the test runner's own code is replaced, when project code registers hooks,
and when it has a class whose objects equal everything."""

from __future__ import annotations

import sys
import unittest  # noqa: F401  Loaded now, so that its assertions are watched too.
from types import FunctionType
from typing import Any

_WATCHED = ("_pytest", "pytest", "pluggy", "unittest.case", __package__)
_WATCHED_TARGETS = 3
EQUALS_EVERYTHING = "equality of "


class Integrity:
    def __init__(self, sources: set[str], targets: list[str]) -> None:
        self._sources, self._targets = sources, set(targets[:_WATCHED_TARGETS])
        self._comparing: dict[int, type] = {}
        self._before = _functions()
        self._hooks: set[str] = set()

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        for caller in manager.get_hookcallers(plugin) or ():
            for implementation in caller.get_hookimpls():
                if self._is_project_code(getattr(implementation.function, "__code__", None)):
                    self._hooks.add(f"hook {caller.name}")

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._targets:
            self._hold_classes()  # One that a function defined would be collected before the end.

    def _hold_classes(self) -> None:
        found, queue = set(), [object]
        while queue:
            for kind in type.__subclasses__(queue.pop()):
                if id(kind) not in found:
                    found.add(id(kind))
                    queue.append(kind)
                    if self._is_project_code(getattr(vars(kind).get("__eq__"), "__code__", None)):
                        self._comparing[id(kind)] = kind

    def changes(self) -> list[str]:
        self._hold_classes()
        agreeable = {EQUALS_EVERYTHING + kind.__qualname__ for kind in self._comparing.values() if _agrees(kind)}
        before, after = self._before, _functions()
        replaced = {name for name in before if before[name] != after.get(name)}
        added = {name for name in after.keys() - before.keys() if self._is_project_code(after[name][1])}
        return sorted(replaced | added | self._hooks | agreeable)

    def _is_project_code(self, code: Any) -> bool:
        return getattr(code, "co_filename", None) in self._sources


def _agrees(kind: type) -> bool:
    """Whether its `__eq__` says yes without a look at either side."""
    try:
        answer = vars(kind)["__eq__"](object(), object())
    except Exception:
        return False
    return isinstance(answer, int) and bool(answer)


def _functions() -> dict[str, tuple[int, Any]]:
    found = {}
    for name, module in list(sys.modules.items()):
        if name in _WATCHED or name.partition(".")[0] in _WATCHED:
            members = list(vars(module).items())
            for title, value in list(members):
                if isinstance(value, type) and value.__module__ == name:
                    members += [(f"{title}.{inner}", member) for inner, member in vars(value).items()]
            for title, value in members:
                function = value.__func__ if type(value) in (classmethod, staticmethod) else value
                function = function.fget if type(function) is property else function
                if type(function) is FunctionType:
                    found[f"{name}.{title}"] = id(function), function.__code__
    return found
