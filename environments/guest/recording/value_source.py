"""Writes a live value as the Python source that would make it again."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import enum
import functools
import inspect
import keyword
import linecache
import math
import sys
import textwrap
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

_SCALARS = (type(None), bool, int, str, bytes, complex, range, slice)
_SELF_DESCRIBING = {"datetime": "", "decimal": "decimal.", "fractions": "fractions.", "uuid": "uuid."}
_MAX_ITEMS, _MAX_DEPTH = 200, 8


class Unrenderable(Exception):
    pass


def is_public(name: str) -> bool:
    return not name.startswith("_") or name.endswith("__")


def is_plain(value: object) -> bool:
    return type(value) in (*_SCALARS, float, list, tuple, set, frozenset, dict)


class Rendering:
    """One expression under way, and the imports and helper functions that it needs."""

    def __init__(self, sources: set[str], origin: Callable[[object], str | None]) -> None:
        self._sources, self._origin = sources, origin
        self.prelude: set[str] = set()

    def value(self, value: Any, depth: int = 0) -> str:
        kind = type(value)
        if depth > _MAX_DEPTH or (kind in (list, tuple, set, frozenset, dict) and len(value) > _MAX_ITEMS):
            raise Unrenderable
        if kind in _SCALARS:
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f"float('{value}')"
        if is_plain(value):
            return self._container(value, depth + 1)
        return self._object(value, depth + 1)

    def arguments(self, positional: Iterable[Any], named: dict[str, Any], depth: int = 0) -> str:
        if not all(name.isidentifier() and not keyword.iskeyword(name) for name in named):
            raise Unrenderable
        keywords = [f"{name}={self.value(value, depth)}" for name, value in named.items()]
        return ", ".join([*(self.value(value, depth) for value in positional), *keywords])

    def exported(self, value: object, module: str, qualname: str) -> str:
        """The shortest public path to a function or class. One that only a private module has is refused."""
        if module == "builtins" and getattr(builtins, qualname.partition(".")[0], None):
            return qualname
        parts = module.lstrip("_").split(".")
        for name in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            found = functools.reduce(
                lambda owner, key: getattr(owner, key, None), qualname.split("."), sys.modules.get(name)
            )
            if found is value and all(map(is_public, qualname.split("."))):
                return f"{self._module(sys.modules[name])}.{qualname}"
        raise Unrenderable

    def _container(self, value: Any, depth: int) -> str:
        if type(value) is dict:
            return "{" + ", ".join(f"{self.value(k, depth)}: {self.value(v, depth)}" for k, v in value.items()) + "}"
        items = [self.value(item, depth) for item in value]
        if type(value) is list:
            return f"[{', '.join(items)}]"
        if type(value) is tuple:
            return f"({', '.join(items)}{',' if len(items) == 1 else ''})"
        return f"{type(value).__name__}([{', '.join(sorted(items))}])"

    def _object(self, value: Any, depth: int) -> str:
        kind = type(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if kind.__module__ in _SELF_DESCRIBING and "<" not in repr(value):
            self.prelude.add(f"import {kind.__module__}")
            return _SELF_DESCRIBING[kind.__module__] + repr(value)
        if isinstance(value, enum.Enum):
            return f"{self.value(kind)}({self.value(value.value, depth)})"
        if kind is functools.partial:
            return f"{self.value(kind)}({self.arguments([value.func, *value.args], value.keywords, depth)})"
        if kind is FunctionType and self._is_test_file(value.__code__.co_filename):
            return self._helper(value, depth)
        if origin := self._origin(value):
            return origin
        if dataclasses.is_dataclass(kind):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind) if field.init}
            return f"{self.value(kind)}({self.arguments([], fields, depth)})"
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return f"{self.value(kind)}({self.arguments(value, {}, depth)})"
        owner = getattr(value, "__objclass__", value)
        module, qualname = getattr(owner, "__module__", None), getattr(value, "__qualname__", None)
        if isinstance(module, str) and isinstance(qualname, str):
            return self.exported(value, module, qualname)
        raise Unrenderable

    def _module(self, module: ModuleType) -> str:
        name = module.__name__
        hidden = self._is_test_file(getattr(module, "__file__", None) or "") or name in (
            "pytest",
            "unittest.mock",
        )
        if hidden or not all(map(is_public, name.split("."))):
            raise Unrenderable
        self.prelude.add(f"import {name}")
        return name

    def _is_test_file(self, path: str) -> bool:
        return path.startswith("/work/") and path.endswith(".py") and path not in self._sources

    def _helper(self, function: FunctionType, depth: int) -> str:
        """A function that a test wrote, if it uses no data from around it. That data could be an expected value."""
        code = function.__code__
        if code.co_freevars:
            raise Unrenderable
        for name in _global_names(code) & function.__globals__.keys() - {code.co_name}:
            used = function.__globals__[name]
            if not (callable(used) or isinstance(used, ModuleType)):
                raise Unrenderable
            if (source := self.value(used, depth)) != name:
                self.prelude.add(f"{name} = {source}")
        if code.co_name == "<lambda>":
            nodes = ast.walk(parsed(code.co_filename))
            found = [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno]
            if len(found) != 1:
                raise Unrenderable
            return f"({ast.unparse(found[0])})"
        self.prelude.add(textwrap.dedent(inspect.getsource(code)).strip())
        return code.co_name


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


@functools.lru_cache(maxsize=None)
def qualified_names(path: str) -> dict[int, str]:
    """Each function's, by its first line. Code objects have one only from Python 3.11 on."""

    def walk(parent: ast.AST, prefix: str) -> Iterable[tuple[int, str]]:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                yield min(part.lineno for part in (node, *node.decorator_list)), prefix + node.name
            elif isinstance(node, ast.stmt):
                yield from walk(node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix)

    return dict(walk(parsed(path), ""))


@functools.lru_cache(maxsize=None)
def file_text(path: str) -> str:
    return "".join(linecache.getlines(path))


@functools.lru_cache(maxsize=None)
def parsed(path: str) -> ast.Module:
    return ast.parse(file_text(path))
