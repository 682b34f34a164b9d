"""The parts of a call that can be varied, by their place in its text. Python 3.8 cannot write a syntax tree out."""

from __future__ import annotations

import ast
import builtins
import operator
from typing import Any, NamedTuple

NO_VALUE = ...
_DISPLAYS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow}


class Part(NamedTuple):
    start: int
    end: int
    slot: tuple[str, ...]
    """A callee or a variable, an argument's position or keyword, and the way into it."""
    value: Any
    """`NO_VALUE` unless it is a literal."""
    portable: bool
    """It needs nothing of its call but the imports."""


class CallSite(NamedTuple):
    """One call expression."""

    callee: str
    end: int
    """Where its last argument ends."""
    arguments: dict[str, Part]


class ObjectStep(NamedTuple):
    """A statement that uses one object, and no other variable."""

    start: int
    end: int
    variable: str
    text: str
    is_expression: bool


class Snippet:
    def __init__(self, code: str) -> None:
        self.code, self._data = code, code.encode(errors="replace")
        self._starts = [0, 0]
        for line in self._data.splitlines(True):
            self._starts.append(self._starts[-1] + len(line))
        self._body = ast.parse(self._data).body
        imports = [one for one in self._body if isinstance(one, (ast.Import, ast.ImportFrom))]
        self.imports = [self.text(*self._span(one)) for one in imports]
        self._imported = {(name.asname or name.name).partition(".")[0] for one in imports for name in one.names}
        self.statements = [self._span(one) for one in self._body[:-1] if one not in imports]
        self.last = self._span(self._body[-1])
        self.parts: list[Part] = []
        self.sites: list[CallSite] = []
        for statement in self._body:
            self._visit(statement, ())

    def text(self, start: int, end: int | None) -> str:
        return self._data[start:end].decode()

    def replaced(self, *edits: tuple[int, int, str]) -> str:
        """The spans must not overlap."""
        data = self._data
        for start, end, text in sorted(edits, reverse=True):
            data = data[:start] + text.encode(errors="replace") + data[end:]
        return data.decode()

    def makers(self) -> dict[str, str]:
        """The callee that made each variable."""
        made = (one for one in self._body if isinstance(one, ast.Assign))
        return {
            one.targets[0].id: _callee(one.value)
            for one in made
            if isinstance(one.targets[0], ast.Name) and isinstance(one.value, ast.Call)
        }

    def steps(self) -> list[ObjectStep]:
        found = []
        for one in self._body:
            if isinstance(one, (ast.Assign, ast.Expr, ast.Delete)):
                names_it = isinstance(one, ast.Assign) and isinstance(one.targets[0], ast.Name)
                node = one.value if isinstance(one, ast.Expr) or (isinstance(one, ast.Assign) and names_it) else one
                if len(used := self._variables(node)) == 1:
                    text = self.text(*self._span(node))
                    found.append(ObjectStep(*self._span(one), used.pop(), text, node is not one))
        return found

    def _variables(self, node: ast.AST) -> set[str]:
        parts = list(ast.walk(node))
        own = {part.arg for part in parts if isinstance(part, ast.arg)}
        names = {part.id for part in parts if isinstance(part, ast.Name)} - own - self._imported
        return {name for name in names if not hasattr(builtins, name)}

    def _span(self, node: Any) -> tuple[int, int]:
        decorated = getattr(node, "decorator_list", None)
        start = self._starts[decorated[0].lineno] if decorated else self._starts[node.lineno] + node.col_offset
        return start, self._starts[node.end_lineno] + node.end_col_offset

    def _visit(self, node: ast.AST, slot: tuple[str, ...], is_argument: bool = False) -> Part | None:
        part, value = None, _literal(node) if slot else NO_VALUE
        if value is not NO_VALUE or (is_argument and not isinstance(node, (ast.Starred, ast.GeneratorExp))):
            part = Part(*self._span(node), slot, value, value is not NO_VALUE or not self._variables(node))
            self.parts.append(part)
        if isinstance(node, ast.Call):
            self._visit_call(node)
        elif isinstance(node, ast.Dict):
            for key, item in zip(node.keys, node.values):
                self._visit(key or ast.Pass(), slot and (*slot, "key"))
                self._visit(item, slot and (*slot, f"[{getattr(key, 'value', '')!r:.20}]" if _is_name(key) else "[]"))
        elif isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            for index, item in enumerate(node.elts):
                self._visit(item, slot and (*slot, f"[{index}]" if _is_record(node) else "[]"))
        elif isinstance(node, ast.Subscript):
            self._visit(node.value, ())
            self._visit(node.slice, ("[]", "0"))
        elif isinstance(node, ast.Compare):
            for side in (node.left, *node.comparators):
                self._visit(side, (type(node.ops[0]).__name__, "0"))
        elif isinstance(node, ast.Assign):
            self._visit(node.targets[0], ())
            self._visit(node.value, (getattr(node.targets[0], "id", getattr(node.targets[0], "attr", "[]")), "="))
        elif not (isinstance(node, ast.JoinedStr) or (part and value is not NO_VALUE)):
            for child in ast.iter_child_nodes(node):
                self._visit(child, slot if type(node).__name__ in ("BinOp", "Slice", "Index") else ())
        return part

    def _visit_call(self, call: ast.Call) -> None:
        callee, given = _callee(call), {str(index): one for index, one in enumerate(call.args)}
        given.update((one.arg or "**", one.value) for one in call.keywords)
        parts = {place: self._visit(one, (callee, place), is_argument=True) for place, one in given.items()}
        if all(parts.values()) and "**" not in parts:
            end = max((one.end for one in parts.values() if one), default=self._span(call)[1] - 1)
            self.sites.append(CallSite(callee, end, {place: one for place, one in parts.items() if one}))
        self._visit(call.func, ())


def _callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _is_name(key: ast.expr | None) -> bool:
    return isinstance(key, ast.Constant) and isinstance(key.value, str)


def _is_record(node: ast.List | ast.Tuple | ast.Set) -> bool:
    """A short tuple's items mean different things."""
    return isinstance(node, ast.Tuple) and len(node.elts) <= 3


def _literal(node: ast.AST) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = _literal(node.left), _literal(node.right)
        small = type(left) is type(right) is int and 0 < left <= 1024 and abs(right) <= 100
        if small or (type(left) is type(right) is int and not isinstance(node.op, ast.Pow)):
            return _ARITHMETIC[type(node.op)](left, right)
    if isinstance(node, (*_DISPLAYS, ast.UnaryOp)):
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            pass
    return NO_VALUE
