"""Notices changes to what tests share: all that the project's modules hold, and the process's own settings."""

from __future__ import annotations

import builtins
import functools
import gc
import operator
import os
import sys
import threading
from collections import deque
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .warming import is_own

_ATOMS = {str, bytes, int, float, bool, complex, type(None), ModuleType}
_CONTAINERS = (dict, list, set, deque, threading.local)
_WRAPPERS = (tuple, frozenset, MethodType, property, staticmethod, classmethod, functools.partial)
# What Python and unittest write for themselves.
_BOOKKEEPING = {
    *("__warningregistry__", "__slotnames__", "__annotations__", "__builtins__", "__spec__", "__loader__", "_"),
    *("pytestmark", "tearDown_exceptions", "_class_cleanups", "_classSetupFailed", "__annotations_cache__"),
}


class State:
    """Each holder goes by the nearest name that leads to it, which is what code that touches it would mention."""

    def __init__(self) -> None:
        own = {name: module for name, module in list(sys.modules.items()) if is_own(module)}
        self._own, self._seen = set(own), set()  # type: set[str], set[int]
        self._spaces: list[tuple[dict[str, Any], dict[str, Any]]] = [(vars(builtins), dict(vars(builtins)))]
        self._holders: list[tuple[str, object, list[Any]]] = []
        self._due: list[tuple[str, Any]] = []
        self._process = _process()
        self._seen.update(id(getattr(module, "__dict__", None)) for module in list(sys.modules.values()))
        for module in own.values():
            self._space(vars(module))
        while self._due:
            name, value = self._due.pop()
            if id(value) not in self._seen:
                self._seen.add(id(value))
                with suppress(AttributeError, ValueError):  # No `__dict__`, or an empty cell.
                    self._visit(name, value)

    def _space(self, space: dict[str, Any]) -> None:
        self._spaces.append((space, dict(space)))
        self._due += [pair for pair in space.items() if type(pair[1]) not in _ATOMS and pair[0] not in _BOOKKEEPING]

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            self._due += [(value.__name__, one) for one in defaults if type(one) not in _ATOMS]
            self._space(vars(value))
            for free, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                self._hold(free, cell)
        elif issubclass(kind, type):
            if vars(value).get("__module__") in self._own:
                self._space(gc.get_referents(vars(value))[0])
        elif issubclass(kind, _CONTAINERS):
            self._hold(name, value)
        elif issubclass(kind, _WRAPPERS):
            self._due += [(name, one) for one in gc.get_referents(value) if type(one) not in _ATOMS]
        elif kind is SimpleNamespace or vars(kind).get("__module__") in self._own:
            if not kind.__dictoffset__:
                self._hold(name, value)
            self._space(object.__getattribute__(value, "__dict__"))

    def _hold(self, name: str, holder: object) -> None:
        parts = gc.get_referents(holder)
        self._holders.append((name, holder, parts))
        self._due += [(name, one) for one in parts if type(one) not in _ATOMS]

    def changes(self) -> list[str]:
        names = {name for name, holder, parts in self._holders if not _identical(parts, gc.get_referents(holder))}
        for space, old in self._spaces:
            if not _identical(old.values(), space.values()):
                changed = {name for name in {*old, *space} if old.get(name, self) is not space.get(name, self)}
                names |= {str(name) for name in changed - _BOOKKEEPING if type(space.get(name)) is not ModuleType}
        now = _process()
        return sorted(names | {name for name in now if now[name] != self._process[name]})


def _identical(old: Any, new: Any) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _process() -> dict[str, object]:
    decimal = sys.modules.get("decimal")
    context = decimal.getcontext() if decimal else None
    return {
        "environ": {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"},
        "chdir": os.readlink("/proc/self/cwd"),
        "sys": (list(sys.path), sys.getrecursionlimit()),
        "getcontext": (context.prec, context.rounding, dict(context.traps)) if context else None,
    }
