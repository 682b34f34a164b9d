"""Finds the parts of a call that can be varied.

Parts are spans of bytes in the call's text, and are edited there, because Python 3.8 has no `ast.unparse`.
"""

from __future__ import annotations

import ast
import builtins
import operator
from typing import Any, NamedTuple, Tuple

from ..rules.assertions import callee_name

Slot = Tuple[str, ...]
"""Where a value stands: a callee and an argument's position or keyword, then the way into that argument.

`("f", "0", "[]")` is any item of the first argument of `f`, and `("x", "=")` is the value that is assigned to `x`.
"""

NO_VALUE = ...
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow}


class ArgumentPart(NamedTuple):
    """An argument, a literal within one, or a literal that is assigned, compared or used as an index."""

    start: int
    end: int
    slot: Slot
    value: Any
    """`NO_VALUE` unless it is a literal."""
    portable: bool
    """It needs nothing of its snippet but the imports, so another snippet can borrow it."""

    @property
    def is_nested(self) -> bool:
        """Whether it is an item or a key within an argument."""
        return len(self.slot) > 2


class CallSite(NamedTuple):
    """One call expression."""

    callee: str
    end: int
    """Where its last argument ends."""
    arguments: dict[str, ArgumentPart]
    """By position or keyword."""


class ObjectStep(NamedTuple):
    """A statement that uses one object, and no other variable."""

    start: int
    end: int
    variable: str
    text: str
    """The statement, or only its value if it assigns that to a name."""
    is_expression: bool


class Snippet:
    """A few lines of Python that end in an expression, with the spans of all that can be varied in them."""

    def __init__(self, code: str) -> None:
        self.code = code
        self._data = code.encode(errors="replace")
        self._line_starts = [0, 0]  # Lines count from 1.
        for line in self._data.splitlines(keepends=True):
            self._line_starts.append(self._line_starts[-1] + len(line))
        self._body = ast.parse(self._data).body
        imports = [node for node in self._body if isinstance(node, (ast.Import, ast.ImportFrom))]
        self._imported = {(alias.asname or alias.name).partition(".")[0] for node in imports for alias in node.names}
        self.imports = [self.text(*self._span(node)) for node in imports]
        self.statements = [self._span(node) for node in self._body[:-1] if node not in imports]
        """The spans of all statements but the imports and the last."""
        self.last_start = self._span(self._body[-1])[0]
        self.parts: list[ArgumentPart] = []
        self.sites: list[CallSite] = []
        for statement in self._body:
            self._collect(statement, ())

    def text(self, start: int, end: int | None) -> str:
        """Return the code in a span."""
        return self._data[start:end].decode()

    def replaced(self, *edits: tuple[int, int, str]) -> str:
        """Return the code with each span replaced by a text. The spans must not overlap."""
        data = self._data
        for start, end, text in sorted(edits, reverse=True):
            data = data[:start] + text.encode(errors="replace") + data[end:]
        return data.decode()

    def constructors(self) -> dict[str, str]:
        """Return, for each variable that is assigned the result of a call, the name of the callee."""
        return {
            node.targets[0].id: callee_name(node.value)
            for node in self._body
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
            if isinstance(node.value, ast.Call)
        }

    def steps(self) -> list[ObjectStep]:
        """Return the statements that use exactly one variable, and so could be applied to another object."""
        steps = []
        for statement in self._body:
            if not isinstance(statement, (ast.Assign, ast.Expr, ast.Delete)):
                continue
            node: ast.AST = statement
            if isinstance(statement, ast.Expr) or (
                isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
            ):
                node = statement.value
            variables = self._variables(node)
            if len(variables) == 1:
                text = self.text(*self._span(node))
                steps.append(ObjectStep(*self._span(statement), variables.pop(), text, node is not statement))
        return steps

    def _variables(self, node: ast.AST) -> set[str]:
        """Return the names in a node that are not imported, built in, or parameters of a function within it."""
        parts = list(ast.walk(node))
        parameters = {part.arg for part in parts if isinstance(part, ast.arg)}
        names = {part.id for part in parts if isinstance(part, ast.Name)} - parameters - self._imported
        return {name for name in names if not hasattr(builtins, name)}

    def _span(self, node: Any) -> tuple[int, int]:
        starts = self._line_starts
        decorators = getattr(node, "decorator_list", None)
        start = starts[decorators[0].lineno] if decorators else starts[node.lineno] + node.col_offset
        return start, starts[node.end_lineno] + node.end_col_offset

    def _collect(self, node: ast.AST, slot: Slot, is_argument: bool = False) -> ArgumentPart | None:
        """Add the parts and call sites within a node, and return the node's own part if it is one.

        Where the slot is empty, a literal is not a part.
        """
        part = None
        value = _literal_value(node) if slot else NO_VALUE
        is_literal = value is not NO_VALUE
        if is_literal or (is_argument and not isinstance(node, (ast.Starred, ast.GeneratorExp))):
            part = ArgumentPart(*self._span(node), slot, value, portable=is_literal or not self._variables(node))
            self.parts.append(part)
        if isinstance(node, ast.Call):
            self._collect_call(node)
        elif isinstance(node, ast.Dict):
            for key, item in zip(node.keys, node.values):
                if key is not None:
                    self._collect(key, _within(slot, "key"))
                self._collect(item, _within(slot, _step_for_key(key)))
        elif isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            is_record = isinstance(node, ast.Tuple) and len(node.elts) <= 3  # Its items mean different things.
            for index, item in enumerate(node.elts):
                self._collect(item, _within(slot, f"[{index}]" if is_record else "[]"))
        elif isinstance(node, ast.Subscript):
            self._collect(node.value, ())
            self._collect(node.slice, ("[]", "0"))
        elif isinstance(node, ast.Compare):
            for side in (node.left, *node.comparators):
                self._collect(side, (type(node.ops[0]).__name__, "0"))
        elif isinstance(node, ast.Assign):
            target = node.targets[0]
            self._collect(target, ())
            self._collect(node.value, (getattr(target, "id", getattr(target, "attr", "[]")), "="))
        elif not (is_literal or isinstance(node, ast.JoinedStr)):
            keeps_slot = type(node).__name__ in ("BinOp", "Slice", "Index")  # Only Python 3.8 has `Index` nodes.
            for child in ast.iter_child_nodes(node):
                self._collect(child, slot if keeps_slot else ())
        return part

    def _collect_call(self, call: ast.Call) -> None:
        """Add a call's arguments as parts, and the call as a site unless it unpacks arguments or takes a generator."""
        callee = callee_name(call)
        arguments = {str(index): argument for index, argument in enumerate(call.args)}
        arguments.update((keyword.arg or "**", keyword.value) for keyword in call.keywords)
        parts = {}
        for position, argument in arguments.items():
            part = self._collect(argument, (callee, position), is_argument=True)
            if part:
                parts[position] = part
        if len(parts) == len(arguments) and "**" not in parts:
            end = max((part.end for part in parts.values()), default=self._span(call)[1] - 1)
            self.sites.append(CallSite(callee, end, parts))
        self._collect(call.func, ())


def _within(slot: Slot, step: str) -> Slot:
    return (*slot, step) if slot else ()


def _step_for_key(key: ast.expr | None) -> str:
    """Name the way to a dictionary's value. Values under different strings are different things, and others alike."""
    return f"[{key.value!r:.20}]" if isinstance(key, ast.Constant) and isinstance(key.value, str) else "[]"


def _literal_value(node: ast.AST) -> Any:
    """Evaluate a literal, or arithmetic on integer literals such as `2**10`. Return `NO_VALUE` for anything else."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = _literal_value(node.left), _literal_value(node.right)
        if type(left) is int and type(right) is int:
            is_cheap = not isinstance(node.op, ast.Pow) or (0 < left <= 1024 and abs(right) <= 100)
            if is_cheap:
                return _ARITHMETIC[type(node.op)](left, right)
    if isinstance(node, (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp)):
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            pass
    return NO_VALUE
