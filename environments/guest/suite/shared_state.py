"""Noticing changes to what tests share: all that the project's modules hold, and the process's own settings."""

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

from ..runtime.loaded_modules import is_project_module
from .pytest_internals import PRIVATE_PACKAGE

LRU_CACHE = type(functools.lru_cache(len))
CACHE_PREFIX = "cache of "
"""Precedes the name of a function whose `lru_cache` changed."""
_ATOMS = {str, bytes, int, float, bool, complex, type(None), ModuleType}
_CONTAINERS = (dict, list, set, deque, threading.local, ContextVar, logging.Logger)
_COMPARED_BY_REPR = (bytearray, array.array, itertools.count)
_WRAPPERS = (tuple, frozenset, MethodType, property, staticmethod, classmethod, functools.partial)
_MOST_HASHED_VALUES = 50_000
# What Python and unittest write for themselves.
_BOOKKEEPING = {
    *("__warningregistry__", "__slotnames__", "__annotations__", "__builtins__", "__spec__", "__loader__", "_"),
    *("pytestmark", "tearDown_exceptions", "_class_cleanups", "_classSetupFailed", "__annotations_cache__"),
    "_abc_impl",
}


class SharedState:
    """A snapshot of every mutable object that the project's modules lead to.

    It is made of *namespaces*, whose entries have names of their own, and *holders*, such as lists and closures' cells.
    A holder goes by the nearest name that leads to it, which is what code that touches it would mention.
    """

    def __init__(self) -> None:
        project = {name: module for name, module in list(sys.modules.items()) if is_project_module(module)}
        self._project_modules = set(project)
        self._names = {id(getattr(module, "__dict__", None)): "a module" for module in list(sys.modules.values())}
        """By id, the name of each object that has been visited."""
        self._namespaces: list[tuple[dict[str, Any], dict[str, Any]]] = [(vars(builtins), dict(vars(builtins)))]
        self._holders: list[tuple[str, object, list[Any]]] = []
        self._pending: list[tuple[str, Any]] = []
        self._settings = dict(_process_settings())
        for module in project.values():
            self._watch_namespace(vars(module))
        while self._pending:
            name, value = self._pending.pop()
            if id(value) not in self._names:
                self._names[id(value)] = name
                with suppress(AttributeError, ValueError):  # No `__dict__`, or an empty cell.
                    self._visit(name, value)

    def _visit(self, name: str, value: Any) -> None:
        """Watch whatever can change inside one object, and queue the objects that it leads to."""
        cls = type(value)
        if cls is FunctionType:
            self._queue(value.__name__, [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()])
            self._watch_namespace(vars(value))
            for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                self._watch_holder(variable, cell)
        elif issubclass(cls, type):
            if vars(value).get("__module__") in self._project_modules:
                self._watch_namespace(gc.get_referents(vars(value))[0])  # The dictionary behind the read-only proxy.
        elif cls is LRU_CACHE:
            self._watch_holder(CACHE_PREFIX + name, value)
        elif issubclass(cls, (*_CONTAINERS, *_COMPARED_BY_REPR)):
            self._watch_holder(name, value)
        elif issubclass(cls, _WRAPPERS):
            self._queue(name, gc.get_referents(value))
        elif cls is SimpleNamespace or vars(cls).get("__module__") in self._project_modules:
            if not cls.__dictoffset__:  # It has slots.
                self._watch_holder(name, value)
            self._watch_namespace(object.__getattribute__(value, "__dict__"))
        elif not cls.__module__.startswith(PRIVATE_PACKAGE):
            # Another package's object: only its own attributes and containers. Further in lies all of that package.
            attributes = object.__getattribute__(value, "__dict__")
            containers = [attribute for attribute in attributes.values() if type(attribute) in (dict, list, set, deque)]
            self._holders += [(name, holder, _contents(holder)) for holder in (attributes, *containers)]

    def _watch_namespace(self, namespace: dict[str, Any]) -> None:
        self._namespaces.append((namespace, dict(namespace)))
        self._pending += [
            (name, value) for name, value in namespace.items() if type(value) not in _ATOMS and name not in _BOOKKEEPING
        ]

    def _watch_holder(self, name: str, holder: object) -> None:
        contents = _contents(holder)
        self._holders.append((name, holder, contents))
        self._queue(name, contents)

    def _queue(self, name: str, values: list[Any]) -> None:
        self._pending += [(name, value) for value in values if type(value) not in _ATOMS]

    def changes(self) -> dict[str, str]:
        """Return a hash of the new content of everything that has changed, by name.

        Two runs that leave the same state behind give the same hashes.
        """
        changed = defaultdict(list)
        for name, holder, before in self._holders:
            after = _contents(holder)
            if not _identical(before, after):
                changed[name].append([*holder.items()] if type(holder) is dict else after)
        absent = object()
        for namespace, copy in self._namespaces:
            if _identical(copy.values(), namespace.values()):
                continue
            for name in {*copy, *namespace} - _BOOKKEEPING:
                value = namespace.get(name)
                if copy.get(name, absent) is not namespace.get(name, absent) and type(value) is not ModuleType:
                    changed[str(name)].append([value])
        for name, setting in _process_settings():
            if setting != self._settings[name]:
                changed[name].append([setting])
        return {name: self._hash(values) for name, values in changed.items()}

    def _hash(self, root: object) -> str:
        """Hash a value by its structure. Objects of the snapshot count by name. Too large a value hashes at random."""
        words: list[str] = []
        pending = [root]
        visited: dict[int, object] = {}
        while pending:
            value = pending.pop()
            cls = type(value)
            if len(words) > _MOST_HASHED_VALUES:
                return os.urandom(8).hex()
            if cls in _ATOMS:
                words.append(hex(value) if type(value) is int else repr(value))
            elif id(value) in self._names or id(value) in visited or cls is FunctionType or issubclass(cls, type):
                words.append(str(self._names.get(id(value), "")))
            else:
                visited[id(value)] = value
                contents = [*value.items()] if type(value) is dict else _contents(value)
                pending += contents
                words.append(f"{cls.__name__} {len(contents)}")
        return hashlib.sha256("\0".join(words).encode(errors="replace")).hexdigest()[:16]


def _contents(holder: Any) -> list[Any]:
    """List the objects that a holder refers to. It has changed if any of them is another object later."""
    cls = type(holder)
    if issubclass(cls, logging.Logger):
        return [holder.level, holder.disabled, holder.propagate, len(holder.handlers), len(holder.filters)]
    if issubclass(cls, _COMPARED_BY_REPR):
        return [sys.intern(repr(holder))]
    return [holder.get(None)] if cls is ContextVar else gc.get_referents(holder)


def _identical(old: Any, new: Any) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _process_settings() -> list[tuple[str, object]]:
    """List the settings of the process, each under a name that code which changes it would mention."""
    decimal = sys.modules.get("decimal")
    context = decimal.getcontext() if decimal else None
    return [
        ("environ", {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}),
        ("chdir", os.readlink("/proc/self/cwd")),
        ("sys", (list(sys.path), sys.getrecursionlimit())),
        ("getcontext", (context.prec, context.rounding, list(context.traps.values())) if context else None),
    ]
