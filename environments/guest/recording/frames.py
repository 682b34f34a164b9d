"""Turns a running frame into source: the call that entered it, or the assertion that it is about to make.

Assertions need `ast.unparse`, so on Python 3.8 only calls are recorded.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import inspect
import keyword
import re
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..rules.assertions import claim_of
from .call_sequence import CallSequence, uses_a_step
from .source_files import file_text, qualified_name, syntax_tree
from .value_source import SourceWriter, Unrenderable, is_plain, is_public

if TYPE_CHECKING:
    from .messages import CallRole

_SYMBOLS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "add": "+", "sub": "-", "mul": "*"}
_OPERATORS = {
    **{f"__{name}__": f"({{0}} {symbol} {{1}})" for name, symbol in _SYMBOLS.items()},
    **{f"__{name}__": f"{name}({{0}})" for name in ("str", "repr", "len", "iter", "bool")},
    "__call__": "{0}({1})",
    "__contains__": "({1} in {0})",
    "__getitem__": "{0}[{1}]",
}
"""How a test would have called each special method. The receiver is `{0}`, and the other arguments `{1}`."""
# Python calls these on its own, and what they give is no part of a contract.
_INCIDENTAL = {"__hash__", "__del__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__sizeof__"}


def is_public_function(frame: FrameType) -> bool:
    """Tell whether a frame runs a public function or method, and not a closure, a lambda or a comprehension."""
    name = frame.f_code.co_name
    return "<" not in name + qualified_name(frame.f_code) and is_public(name) and name not in _INCIDENTAL


def render_call(frame: FrameType, writer: SourceWriter, test_file: str) -> str:
    """Write the call that has just entered a frame as an expression. Any exception means that it cannot be done."""
    *classes, name = qualified_name(frame.f_code).split(".")
    if not classes:
        function = frame.f_globals[name]
        positional, keywords = _arguments(frame, function, test_file)
        callee = writer.public_name(function, frame.f_globals["__name__"], name)
        return f"{callee}({writer.arguments(positional, keywords)})"
    owner = functools.reduce(getattr, classes[1:], frame.f_globals[classes[0]])
    member = inspect.getattr_static(owner, name)
    positional, keywords = _arguments(frame, member, test_file)
    if name in ("__init__", "__new__"):
        constructed = type(positional[0]) if name == "__init__" else positional[0]
        return f"{writer.value(constructed)}({writer.arguments(positional[1:], keywords)})"
    receiver = writer.value(owner if isinstance(member, staticmethod) else positional.pop(0))
    arguments = writer.arguments(positional, keywords)
    if isinstance(member, (property, functools.cached_property)):
        return f"setattr({receiver}, {name!r}, {arguments})" if arguments else f"{receiver}.{name}"
    return _OPERATORS[name].format(receiver, arguments) if name in _OPERATORS else f"{receiver}.{name}({arguments})"


class _CallArguments(NamedTuple):
    positional: list[Any]
    keywords: dict[str, Any]


def _arguments(frame: FrameType, function: Any, test_file: str) -> _CallArguments:
    """Return a frame's positional and keyword arguments as the test most likely spelled them.

    Arguments that have their default are left out, since the defaults are under test too.
    """
    code = frame.f_code
    names, star_args, star_keywords, values = inspect.getargvalues(frame)
    defaults = {parameter.name: parameter.default for parameter in _optional_parameters(function)}
    extra = list(values[star_args]) if star_args else []
    positional: list[Any] = []
    keywords = {}
    for index, name in enumerate(names):
        can_be_positional = index < code.co_argcount and len(positional) == index
        if can_be_positional and (extra or index < code.co_posonlyargcount or name not in defaults):
            positional.append(values[name])
        elif name in defaults and values[name] is defaults[name]:
            continue
        elif can_be_positional and not re.search(rf"\b{name}(=|['\"])", file_text(test_file)):
            positional.append(values[name])  # The test's file never spells this keyword.
        else:
            keywords[name] = values[name]
    if star_keywords:
        keywords.update(values[star_keywords])
    return _CallArguments(positional + extra, keywords)


def _optional_parameters(function: Any) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(getattr(function, "__func__", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [parameter for parameter in parameters if parameter.default is not parameter.empty]


@functools.lru_cache(maxsize=None)
def claims_by_line(path: str) -> dict[int, ast.expr]:
    """Return the expression that each assertion in a file claims to be true, by the assertion's first line."""
    claims = {}
    for node in ast.walk(syntax_tree(path)):
        if isinstance(node, (ast.Assert, ast.Call)) and (claim := claim_of(node)):
            claims[node.lineno] = claim
    return claims


def render_assertion(
    claim: ast.expr, frame: FrameType, writer: SourceWriter, sequence: CallSequence
) -> Iterator[tuple[str, CallRole]]:
    """Yield the side of an equality that the project computes, and then the whole claim, each with its role."""

    def render(node: ast.expr) -> str:
        return ast.unparse(_InlineValues(node, frame, writer, sequence).visit(copy.deepcopy(node)))

    whole = render(claim)
    if isinstance(claim, ast.Compare) and len(claim.ops) == 1 and isinstance(claim.ops[0], (ast.Eq, ast.Is)):
        sides = [(side, render(side)) for side in (claim.left, claim.comparators[0])]
        computed = {text for side, text in sides if _is_computed(side, text)}
        if len(computed) == 1:
            yield computed.pop(), "asserted"
    if _is_computed(claim, whole):
        yield f"bool({whole})", "assertion"


def _is_computed(node: ast.expr, rendered: str) -> bool:
    """Tell whether an expression uses the result of a recorded call, or calls anything that is not built in."""
    callees = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return uses_a_step(rendered) or any(not hasattr(builtins, getattr(callee, "id", "")) for callee in callees)


class _InlineValues(ast.NodeTransformer):
    """Replaces the test's variables in an expression by the source of their values."""

    def __init__(self, root: ast.expr, frame: FrameType, writer: SourceWriter, sequence: CallSequence) -> None:
        self._frame = frame
        self._writer = writer
        self._sequence = sequence
        parts = list(ast.walk(root))
        self._bound_within = {part.arg for part in parts if isinstance(part, ast.arg)}
        self._bound_within |= {part.id for part in parts if isinstance(part, ast.Name) and type(part.ctx) is ast.Store}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Write `f(*[1], **{'a': 2})`, which a parametrised test becomes, as `f(1, a=2)`."""
        self.generic_visit(node)
        arguments = [plain for argument in node.args for plain in _unpack_argument(argument)]
        keywords = [plain for argument in node.keywords for plain in _unpack_keyword(argument)]
        return ast.Call(node.func, arguments, keywords)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Replace an attribute of the test's `self` by its value, and refuse any private attribute."""
        if not is_public(node.attr):
            raise Unrenderable
        if isinstance(node.value, ast.Name) and node.value.id == "self":
            return _parse_expression(self._writer.value(getattr(self._frame.f_locals["self"], node.attr)))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Replace a variable by the step that returned its value, or else by that value's source."""
        frame = self._frame
        is_local = node.id in frame.f_locals
        if node.id in self._bound_within or not (is_local or node.id in frame.f_globals):
            return node
        value = frame.f_locals[node.id] if is_local else frame.f_globals[node.id]
        is_assigned = is_local and node.id not in frame.f_code.co_varnames[: frame.f_code.co_argcount]
        step = self._sequence.variable_for(value) if is_assigned and is_plain(value) else None
        return _parse_expression(step or self._writer.value(value))


def _unpack_argument(argument: ast.expr) -> list[ast.expr]:
    if isinstance(argument, ast.Starred) and isinstance(argument.value, (ast.List, ast.Tuple)):
        return argument.value.elts
    return [argument]


def _unpack_keyword(argument: ast.keyword) -> list[ast.keyword]:
    if argument.arg is None and isinstance(argument.value, ast.Dict):
        names = [str(getattr(key, "value", "")) for key in argument.value.keys]
        if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
            return [ast.keyword(name, value) for name, value in zip(names, argument.value.values)]
    return [argument]


def _parse_expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
