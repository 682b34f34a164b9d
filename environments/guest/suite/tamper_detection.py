"""Noticing when the code under test interferes with the run.

It reports functions of the runner or of our guest code that were replaced, hooks that the project's code registered,
and classes of the project whose objects equal everything.
"""

from __future__ import annotations

import gc
import itertools
import operator
import sys
import unittest  # noqa: F401  Loaded now, so that its assertions are watched too.
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from ..runtime.loaded_modules import is_project_module
from ..runtime.programs import PACKAGE
from .pytest_internals import PRIVATE_PACKAGE

EQUALS_EVERYTHING = "equality of "
"""In `runner_changes`, this precedes the name of a class whose objects equal everything."""
_WATCHED = (PRIVATE_PACKAGE, "pytest", "pluggy", "unittest.case", "unittest.async_case", "doctest", PACKAGE)
"""Modules, and top-level packages with all their modules. A runner may add more."""
_WATCHED_TARGETS = 3
_HEAP_TYPE = 1 << 9
"""The flag of a class that is not built in."""
_code_of = operator.attrgetter("__code__")
_values_of = operator.methodcaller("values")
# These bypass a class's metaclass, which may lie, or may be a class that the garbage collector has emptied.
_members_of = vars(type)["__dict__"].__get__
_flags_of = vars(type)["__flags__"].__get__
_name_of = vars(type)["__qualname__"].__get__


class TamperDetector:
    """Takes a snapshot of the watched modules when it is made, which must be before any project code loads.

    A warm parent takes it once for all its runs. Every grade pays for the comparison, so that looks at little.
    If the project is itself a part of the runner, that part is not watched, since to change it is the task.
    """

    def __init__(self, also_watched: Sequence[str] = ()) -> None:
        in_the_tree = {name for name in _WATCHED if is_project_module(sys.modules.get(name))}
        self._watched = {*_WATCHED, *also_watched} - in_the_tree
        self._runner_folders = tuple(
            f"{folder}/" for name in in_the_tree for folder in getattr(sys.modules[name], "__path__", ())
        )
        self.configure(set(), [])
        self._classes_with_equality: dict[int, type] = {}
        self._project_hooks: set[str] = set()
        self._snapshots = {name: _ModuleSnapshot(name, module) for name, module in self._watched_modules().items()}
        self.note_existing_classes()

    def note_existing_classes(self) -> None:
        """List the classes that exist, since the collector does not list those that a warm parent has frozen."""
        self._existing_classes = _mutable_classes()

    def configure(self, sources: set[str], targets: Sequence[str]) -> None:
        """Take the absolute paths of the project's source files, and the target tests."""
        self._sources = sources
        self._targets = set(targets[:_WATCHED_TARGETS])

    def accept(self, name: str) -> None:
        """Take a watched module as it is now for its true state, after a change of our own."""
        if name in self._snapshots:
            self._snapshots[name] = _ModuleSnapshot(name, sys.modules[name])

    def note_hook(self, name: str, function: object) -> None:
        """Note a hook of the runner, if it is the project's source that implements it."""
        if self._is_foreign_to_runner(getattr(function, "__code__", None)):
            self._project_hooks.add(f"hook {name}")

    def after_test(self, test: str) -> None:
        """After a target test, look for classes, since one that a function defined would be gone by the end."""
        if test in self._targets:
            self._keep_classes_with_equality()

    def changes(self) -> list[str]:
        """List the replaced or added functions, the project's hooks, and its classes that equal everything."""
        self._keep_classes_with_equality(self._existing_classes)
        classes = filter(_equals_everything, self._classes_with_equality.values())
        equalities = {EQUALS_EVERYTHING + _name_of(cls) for cls in classes}
        return sorted({*self._changed_functions(), *self._project_hooks, *equalities})

    def _keep_classes_with_equality(self, more_classes: Sequence[type] = ()) -> None:
        """Keep a reference to each class whose `__eq__` is the project's code."""
        tracked = [value for value in gc.get_objects() if issubclass(type(value), type)]
        for cls in (*more_classes, *tracked):
            if self._is_project_code(getattr(_members_of(cls).get("__eq__"), "__code__", None)):
                self._classes_with_equality[id(cls)] = cls

    def _changed_functions(self) -> Iterator[str]:
        """Yield the functions of watched modules that were replaced or removed, or were added by the project's code."""
        modules = self._watched_modules()
        for name in {*modules, *self._snapshots}:
            snapshot, module = self._snapshots.get(name), modules.get(name)
            if snapshot and snapshot.matches(module):
                continue
            before = snapshot.functions if snapshot else {}
            after = _ModuleSnapshot(name, module).functions if module else {}
            yield from (title for title in before if before[title] != after.get(title))
            added = after.keys() - before.keys()
            yield from (title for title in added if self._is_foreign_to_runner(after[title][1]))

    def _watched_modules(self) -> dict[str, ModuleType]:
        loaded, watched = list(sys.modules.items()), self._watched
        return {name: module for name, module in loaded if name in watched or name.partition(".")[0] in watched}

    def _is_foreign_to_runner(self, code: Any) -> bool:
        """Say whether this is the project's code, and not a part of the runner that the project provides."""
        return self._is_project_code(code) and not code.co_filename.startswith(self._runner_folders)

    def _is_project_code(self, code: Any) -> bool:
        return getattr(code, "co_filename", None) in self._sources


def _equals_everything(cls: type) -> bool:
    """Say whether a class's `__eq__` says yes without a look at either side."""
    left, right = type("Left", (), {}), type("Right", (), {})  # Unrelated, so that `isinstance` says no.
    try:
        answer = _members_of(cls)["__eq__"](left(), right())
    except Exception:
        return False
    return isinstance(answer, int) and bool(answer)


def _mutable_classes() -> list[type]:
    """List every class that can be given another `__eq__`."""
    classes: dict[int, type] = {}
    pending = [object]
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in classes:
                classes[id(cls)] = cls
                pending.append(cls)
    return [cls for cls in classes.values() if _flags_of(cls) & _HEAP_TYPE]


class _ModuleSnapshot:
    """The functions of a module and of its classes. `functions` has each with its code, by its dotted name."""

    def __init__(self, name: str, module: ModuleType) -> None:
        namespaces: dict[str, Mapping[str, Any]] = {name: vars(module)}
        for attribute, value in list(vars(module).items()):
            if isinstance(value, type) and value.__module__ == name:
                namespaces[f"{name}.{attribute}"] = vars(value)
        self.functions = {}
        for prefix, namespace in namespaces.items():
            for attribute, value in list(namespace.items()):
                function = _unwrapped(value)
                if type(function) is FunctionType:
                    self.functions[f"{prefix}.{attribute}"] = function, function.__code__
        self._module = module
        self._namespaces = list(namespaces.values())
        self._function_objects = [function for function, _ in self.functions.values()]
        self._parts = self._current_parts()

    def matches(self, module: ModuleType | None) -> bool:
        """Say quickly whether this is the same module, with the very same values and code."""
        parts = self._current_parts()
        return module is self._module and len(parts) == len(self._parts) and all(map(operator.is_, parts, self._parts))

    def _current_parts(self) -> list[object]:
        values = itertools.chain.from_iterable(map(_values_of, self._namespaces))
        return [*values, *map(_code_of, self._function_objects)]


def _unwrapped(value: Any) -> Any:
    """Return the function inside a class method, static method or property. Return anything else as it is."""
    function = value.__func__ if type(value) in (classmethod, staticmethod) else value
    return function.fget if type(function) is property else function
