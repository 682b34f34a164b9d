"""Writes a live value as the Python source that would make it again."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import enum
import functools
import inspect
import keyword
import math
import sys
import textwrap
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .source_files import syntax_tree

_SCALARS = (type(None), bool, int, str, bytes, complex, range, slice)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_PLAIN_TYPES = (*_SCALARS, float, *_CONTAINERS)
_REPR_PREFIXES = {"datetime": "", "decimal": "decimal.", "fractions": "fractions.", "uuid": "uuid."}
"""The modules whose values have a `repr` that is source, once this prefix is put before it."""
_TEST_TOOLS = ("pytest", "unittest.mock")
_MAX_ITEMS = 200
_MAX_DEPTH = 8


class Unrenderable(Exception):
    """A value cannot be written as source that runs without the tests and uses only public names."""


def is_public(name: str) -> bool:
    """Tell whether a name has no leading underscore, or is a special name such as `__len__`."""
    return not name.startswith("_") or name.endswith("__")


def is_plain(value: object) -> bool:
    """Tell whether a value is a built-in scalar or container, and not of a subclass."""
    return type(value) in _PLAIN_TYPES


class SourceWriter:
    """Writes the values of one expression as source, and gathers in `prelude` the imports and helpers that they need.

    Its methods raise `Unrenderable` for what cannot be written.
    """

    def __init__(self, sources: set[str], expression_for: Callable[[object], str | None]) -> None:
        """`sources` are the project's source files. `expression_for` finds an object among earlier calls' results."""
        self._sources = sources
        self._expression_for = expression_for
        self.prelude: set[str] = set()

    def value(self, value: Any, depth: int = 0) -> str:
        """Return an expression that gives this value."""
        value_type = type(value)
        if depth > _MAX_DEPTH:
            raise Unrenderable
        if value_type in _SCALARS:
            return repr(value)
        if value_type is float:
            return repr(value) if math.isfinite(value) else f"float('{value}')"
        if value_type in _CONTAINERS:
            return self._container(value, depth + 1)
        return self._object(value, depth + 1)

    def arguments(self, positional: Iterable[Any], keywords: dict[str, Any], depth: int = 0) -> str:
        """Return the text between the parentheses of a call with these arguments."""
        if not all(name.isidentifier() and not keyword.iskeyword(name) for name in keywords):
            raise Unrenderable
        named = [f"{name}={self.value(value, depth)}" for name, value in keywords.items()]
        return ", ".join([*(self.value(value, depth) for value in positional), *named])

    def public_name(self, value: object, module: str, qualname: str) -> str:
        """Return the shortest public dotted name of a function or class. Refuse one that has only private names."""
        attributes = qualname.split(".")
        if module == "builtins" and getattr(builtins, attributes[0], None):
            return qualname
        packages = module.lstrip("_").split(".")
        for length in range(1, len(packages) + 1):
            name = ".".join(packages[:length])
            exported = sys.modules.get(name)
            for attribute in attributes:
                exported = getattr(exported, attribute, None)
            if exported is value and all(map(is_public, attributes)):
                return f"{self._import(sys.modules[name])}.{qualname}"
        raise Unrenderable

    def _container(self, value: Any, depth: int) -> str:
        if len(value) > _MAX_ITEMS:
            raise Unrenderable
        if type(value) is dict:
            pairs = (f"{self.value(key, depth)}: {self.value(item, depth)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        items = [self.value(item, depth) for item in value]
        if type(value) is list:
            return f"[{', '.join(items)}]"
        if type(value) is tuple:
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        return f"{type(value).__name__}([{', '.join(sorted(items))}])"

    def _object(self, value: Any, depth: int) -> str:
        """Write anything that is not plain: by its `repr`, as an earlier result, by its fields, or by its name."""
        value_type = type(value)
        if isinstance(value, ModuleType):
            return self._import(value)
        if value_type.__module__ in _REPR_PREFIXES and "<" not in repr(value):
            self.prelude.add(f"import {value_type.__module__}")
            return _REPR_PREFIXES[value_type.__module__] + repr(value)
        if isinstance(value, enum.Enum):
            return self._construct(value_type, [value.value], {}, depth)
        if value_type is functools.partial:
            return self._construct(value_type, [value.func, *value.args], value.keywords, depth)
        if value_type is FunctionType and self._is_test_file(value.__code__.co_filename):
            return self._test_helper(value, depth)
        if expression := self._expression_for(value):
            return expression
        if dataclasses.is_dataclass(value_type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value_type) if field.init}
            return self._construct(value_type, [], fields, depth)
        if isinstance(value, tuple) and hasattr(value_type, "_fields"):
            return self._construct(value_type, value, {}, depth)
        module = getattr(getattr(value, "__objclass__", value), "__module__", None)
        qualname = getattr(value, "__qualname__", None)
        if isinstance(module, str) and isinstance(qualname, str):
            return self.public_name(value, module, qualname)
        raise Unrenderable

    def _construct(self, value_type: type, positional: Iterable[Any], keywords: dict[str, Any], depth: int) -> str:
        return f"{self.value(value_type)}({self.arguments(positional, keywords, depth)})"

    def _import(self, module: ModuleType) -> str:
        """Add a module's import to the prelude, and return its name. Refuse a private module or one of the tests."""
        name = module.__name__
        belongs_to_tests = self._is_test_file(getattr(module, "__file__", None) or "") or name in _TEST_TOOLS
        if belongs_to_tests or not all(map(is_public, name.split("."))):
            raise Unrenderable
        self.prelude.add(f"import {name}")
        return name

    def _is_test_file(self, path: str) -> bool:
        return path.startswith("/work/") and path.endswith(".py") and path not in self._sources

    def _test_helper(self, function: FunctionType, depth: int) -> str:
        """Copy a function of the tests, unless it uses data from around it, which could be an expected value."""
        code = function.__code__
        if code.co_freevars:
            raise Unrenderable
        for name in _global_names(code) & (function.__globals__.keys() - {code.co_name}):
            used = function.__globals__[name]
            if not (callable(used) or isinstance(used, ModuleType)):
                raise Unrenderable
            source = self.value(used, depth)
            if source != name:
                self.prelude.add(f"{name} = {source}")
        if code.co_name == "<lambda>":
            return _lambda_source(code)
        self.prelude.add(textwrap.dedent(inspect.getsource(code)).strip())
        return code.co_name


def _lambda_source(code: CodeType) -> str:
    """Return the source of a lambda, provided that it is the only one on its line."""
    nodes = ast.walk(syntax_tree(code.co_filename))
    lambdas = [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno]
    if len(lambdas) != 1:
        raise Unrenderable
    return f"({ast.unparse(lambdas[0])})"


def _global_names(code: CodeType) -> set[str]:
    """Return the names that a function, or any function within it, may look up in its module."""
    nested = (_global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)
