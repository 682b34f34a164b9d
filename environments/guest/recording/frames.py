"""Turns a running frame into source: the call that entered it, or the assertion that it is about to make."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import inspect
import keyword
import re
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from .call_sequence import Script, uses_a_step
from .value_source import Rendering, Unrenderable, file_text, is_plain, is_public, parsed, qualified_names

_SYMBOLS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "add": "+", "sub": "-", "mul": "*"}
_OPERATORS = {
    **{f"__{name}__": f"({{0}} {symbol} {{1}})" for name, symbol in _SYMBOLS.items()},
    **{f"__{name}__": f"{name}({{0}})" for name in ("str", "repr", "len", "iter", "bool")},
    "__call__": "{0}({1})",
    "__contains__": "({1} in {0})",
    "__getitem__": "{0}[{1}]",
}
# Python calls these on its own, and what they give is no part of a contract.
_INCIDENTAL = {"__hash__", "__del__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__sizeof__"}
_UNITTEST = {
    "assertTrue": "{}",
    "assertFalse": "not ({})",
    "assertIsNone": "({}) is None",
    "assertIn": "({}) in ({})",
}
_UNITTEST_EQUALITY = re.compile(r"assert(List|Dict|Set|Tuple|MultiLine)?Equals?|assertIs")


def is_entry(frame: FrameType) -> bool:
    """The frame is a public function or method, and not a closure or a comprehension."""
    name = frame.f_code.co_name
    return "<" not in name + _qualname(frame.f_code) and is_public(name) and name not in _INCIDENTAL


def _qualname(code: CodeType) -> str:
    return getattr(code, "co_qualname", "") or qualified_names(code.co_filename).get(code.co_firstlineno, "<locals>")


def render_call(frame: FrameType, rendering: Rendering, test_file: str) -> str:
    code, module = frame.f_code, frame.f_globals["__name__"]
    qualname = _qualname(code)
    *owners, name = qualname.split(".")
    if not owners:
        function = frame.f_globals[name]
        positional, named = _arguments(frame, function, test_file)
        return f"{rendering.exported(function, module, name)}({rendering.arguments(positional, named)})"
    owner = functools.reduce(getattr, owners[1:], frame.f_globals[owners[0]])
    member = inspect.getattr_static(owner, name)
    positional, named = _arguments(frame, member, test_file)
    if name == "__init__":
        return f"{rendering.value(type(positional[0]))}({rendering.arguments(positional[1:], named)})"
    if name == "__new__":
        return f"{rendering.value(positional[0])}({rendering.arguments(positional[1:], named)})"
    receiver = rendering.value(owner if isinstance(member, staticmethod) else positional.pop(0))
    arguments = rendering.arguments(positional, named)
    if isinstance(member, (property, functools.cached_property)):
        return f"setattr({receiver}, {name!r}, {arguments})" if arguments else f"{receiver}.{name}"
    return _OPERATORS[name].format(receiver, arguments) if name in _OPERATORS else f"{receiver}.{name}({arguments})"


def _arguments(frame: FrameType, function: Any, test_file: str) -> tuple[list[Any], dict[str, Any]]:
    """The arguments as the test most likely spelled them. Defaults are left out, since they are under test."""
    names, rest, keywords, values = inspect.getargvalues(frame)
    try:
        parameters = inspect.signature(getattr(function, "__func__", function)).parameters
        defaults = {name: one.default for name, one in parameters.items() if one.default is not one.empty}
    except (TypeError, ValueError):
        defaults = {}
    extra = list(values[rest]) if rest else []
    positional: list[Any] = []
    named = {}
    for index, name in enumerate(names):
        can_be_positional = index < frame.f_code.co_argcount and len(positional) == index
        if can_be_positional and (extra or index < frame.f_code.co_posonlyargcount or name not in defaults):
            positional.append(values[name])
        elif name in defaults and values[name] is defaults[name]:
            continue
        elif can_be_positional and not re.search(rf"\b{name}(=|['\"])", file_text(test_file)):
            positional.append(values[name])
        else:
            named[name] = values[name]
    return positional + extra, {**named, **(values[keywords] if keywords else {})}


@functools.lru_cache(maxsize=None)
def assertions(path: str) -> dict[int, ast.expr]:
    """What each `assert` and each common unittest assertion claims, by line."""
    found = {}
    for node in ast.walk(parsed(path)):
        if isinstance(node, ast.Assert):
            found[node.lineno] = node.test
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            name = node.func.attr
            template = "({}) == ({})" if _UNITTEST_EQUALITY.fullmatch(name) else _UNITTEST.get(name)
            if template and len(node.args) >= template.count("{}") and not isinstance(node.args[0], ast.Starred):
                found[node.lineno] = ast.parse(template.format(*map(ast.unparse, node.args)), mode="eval").body
    return found


def render_assertion(
    claim: ast.expr, frame: FrameType, rendering: Rendering, script: Script
) -> Iterator[tuple[str, str]]:
    """The side of an equality that the project computes, then the whole claim, each with its role."""

    def source(node: ast.expr) -> str:
        return ast.unparse(_InlineValues(node, frame, rendering, script).visit(copy.deepcopy(node)))

    whole = source(claim)
    if isinstance(claim, ast.Compare) and len(claim.ops) == 1 and isinstance(claim.ops[0], (ast.Eq, ast.Is)):
        sides = [claim.left, claim.comparators[0]]
        computed = {text for side in sides if _is_computed(side, text := source(side))}
        if len(computed) == 1:
            yield computed.pop(), "asserted"
    if _is_computed(claim, whole):
        yield f"bool({whole})", "assertion"


def _is_computed(node: ast.expr, text: str) -> bool:
    calls = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return uses_a_step(text) or any(not hasattr(builtins, getattr(callee, "id", "")) for callee in calls)


class _InlineValues(ast.NodeTransformer):
    """Replaces the test's names by the source of their values."""

    def __init__(self, root: ast.expr, frame: FrameType, rendering: Rendering, script: Script) -> None:
        self._frame, self._rendering, self._script = frame, rendering, script
        parts = list(ast.walk(root))
        self._bound = {part.arg for part in parts if isinstance(part, ast.arg)}
        self._bound |= {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """`f(*[1], **{'a': 2})`, which a parametrised test becomes, reads better as `f(1, a=2)`."""
        self.generic_visit(node)
        arguments: list[ast.expr] = []
        keywords: list[ast.keyword] = []
        for one in node.args:
            spread = one.value if isinstance(one, ast.Starred) else None
            arguments += spread.elts if isinstance(spread, (ast.List, ast.Tuple)) else [one]
        for named in node.keywords:
            given = named.value if named.arg is None and isinstance(named.value, ast.Dict) else None
            names = [str(getattr(key, "value", "")) for key in given.keys] if given else []
            if given and all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
                keywords += [ast.keyword(name, value) for name, value in zip(names, given.values)]
            else:
                keywords.append(named)
        return ast.Call(node.func, arguments, keywords)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not is_public(node.attr):
            raise Unrenderable
        if isinstance(node.value, ast.Name) and node.value.id == "self":
            return _expression(self._rendering.value(getattr(self._frame.f_locals["self"], node.attr)))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        code, local = self._frame.f_code, node.id in self._frame.f_locals
        if node.id in self._bound or not (local or node.id in self._frame.f_globals):
            return node
        value = (self._frame.f_locals if local else self._frame.f_globals)[node.id]
        assigned = local and node.id not in code.co_varnames[: code.co_argcount]
        returned = self._script.returned(value) if assigned and is_plain(value) else None
        return _expression(returned or self._rendering.value(value))


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
