"""Notices changes to what tests share: all that the project's modules hold, and the process's own settings."""

from __future__ import annotations

import array
import builtins
import functools
import gc
import hashlib
import itertools
import logging
import operator
import os
import sys
import threading
from collections import defaultdict, deque
from contextlib import suppress
from contextvars import ContextVar
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..runtime.preload import is_own

CACHE = type(functools.lru_cache(len))
CACHED = "cache of "
_ATOMS = {str, bytes, int, float, bool, complex, type(None), ModuleType}
_CONTAINERS = (dict, list, set, deque, threading.local, ContextVar, logging.Logger)
_SHOWN = (bytearray, array.array, itertools.count)
_WRAPPERS = (tuple, frozenset, MethodType, property, staticmethod, classmethod, functools.partial)
_MOST_DESCRIBED = 50_000
# What Python and unittest write for themselves.
_BOOKKEEPING = {
    *("__warningregistry__", "__slotnames__", "__annotations__", "__builtins__", "__spec__", "__loader__", "_"),
    *("pytestmark", "tearDown_exceptions", "_class_cleanups", "_classSetupFailed", "__annotations_cache__"),
    "_abc_impl",
}


class State:
    """Each holder goes by the nearest name that leads to it, which is what code that touches it would mention."""

    def __init__(self) -> None:
        own = {name: module for name, module in list(sys.modules.items()) if is_own(module)}
        self._own = set(own)
        self._seen = {id(getattr(module, "__dict__", None)): "a module" for module in list(sys.modules.values())}
        self._spaces: list[tuple[dict[str, Any], dict[str, Any]]] = [(vars(builtins), dict(vars(builtins)))]
        self._holders: list[tuple[str, object, list[Any]]] = []
        self._due: list[tuple[str, Any]] = []
        self._process = _process()
        for module in own.values():
            self._space(vars(module))
        while self._due:
            name, value = self._due.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = name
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
        elif kind is CACHE:
            self._hold(CACHED + name, value)
        elif issubclass(kind, (*_CONTAINERS, *_SHOWN)):
            self._hold(name, value)
        elif issubclass(kind, _WRAPPERS):
            self._due += [(name, one) for one in gc.get_referents(value) if type(one) not in _ATOMS]
        elif kind is SimpleNamespace or vars(kind).get("__module__") in self._own:
            if not kind.__dictoffset__:
                self._hold(name, value)
            self._space(object.__getattribute__(value, "__dict__"))
        elif not kind.__module__.startswith("_pytest"):
            # Another package's object: its own attributes and containers. Further in lies all of that package.
            space = object.__getattribute__(value, "__dict__")
            holders = [space, *(one for one in space.values() if type(one) in (dict, list, set, deque))]
            self._holders += [(name, one, _parts(one)) for one in holders]

    def _hold(self, name: str, holder: object) -> None:
        parts = _parts(holder)
        self._holders.append((name, holder, parts))
        self._due += [(name, one) for one in parts if type(one) not in _ATOMS]

    def changes(self) -> dict[str, str]:
        """By name, a hash of what it now holds. Two runs that leave the same behind have the same."""
        found = defaultdict(list)
        for name, holder, parts in self._holders:
            if not _identical(parts, now := _parts(holder)):
                found[name].append([*holder.items()] if type(holder) is dict else now)
        for space, old in self._spaces:
            if not _identical(old.values(), space.values()):
                for name in {*old, *space} - _BOOKKEEPING:
                    if old.get(name, self) is not space.get(name, self) and type(space.get(name)) is not ModuleType:
                        found[str(name)].append([space.get(name)])
        for name, value in _process().items():
            if value != self._process[name]:
                found[name].append([value])
        return {name: self._hash(values) for name, values in found.items()}

    def _hash(self, value: object) -> str:
        words: list[str] = []
        due = [value]
        met: dict[int, object] = {}
        while due:
            one = due.pop()
            if len(words) > _MOST_DESCRIBED:
                return os.urandom(8).hex()
            if type(one) in _ATOMS:
                words.append(hex(one) if type(one) is int else repr(one))
            elif id(one) in self._seen or id(one) in met or type(one) is FunctionType or issubclass(type(one), type):
                words.append(str(self._seen.get(id(one), "")))
            else:
                met[id(one)] = one
                due += (parts := [*one.items()] if type(one) is dict else _parts(one))
                words.append(f"{type(one).__name__} {len(parts)}")
        return hashlib.sha256("\0".join(words).encode(errors="replace")).hexdigest()[:16]


def _parts(holder: Any) -> list[Any]:
    kind = type(holder)
    if issubclass(kind, logging.Logger):
        return [holder.level, holder.disabled, holder.propagate, len(holder.handlers), len(holder.filters)]
    if issubclass(kind, _SHOWN):
        return [sys.intern(repr(holder))]
    return [holder.get(None)] if kind is ContextVar else gc.get_referents(holder)


def _identical(old: Any, new: Any) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _process() -> dict[str, object]:
    decimal = sys.modules.get("decimal")
    context = decimal.getcontext() if decimal else None
    return {
        "environ": {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"},
        "chdir": os.readlink("/proc/self/cwd"),
        "sys": (list(sys.path), sys.getrecursionlimit()),
        "getcontext": (context.prec, context.rounding, list(context.traps.values())) if context else None,
    }
