"""The mutation operators: for one node of a function, the texts that could take its place."""

import ast
import difflib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import libcst as cst
from libcst.metadata import CodeRange

_PAIRS: dict[str, list[tuple[type[cst.CSTNode], type[cst.CSTNode]]]] = {
    "comparison": [
        (cst.Equal, cst.NotEqual),
        (cst.LessThan, cst.GreaterThan),
        (cst.LessThanEqual, cst.GreaterThanEqual),
        (cst.Is, cst.IsNot),
        (cst.In, cst.NotIn),
    ],
    "boundary": [(cst.LessThan, cst.LessThanEqual), (cst.GreaterThan, cst.GreaterThanEqual)],
    "arithmetic": [
        (cst.Add, cst.Subtract),
        (cst.Multiply, cst.Divide),
        (cst.FloorDivide, cst.Modulo),
        (cst.AddAssign, cst.SubtractAssign),
        (cst.BitAnd, cst.BitOr),
        (cst.LeftShift, cst.RightShift),
    ],
    "logic": [(cst.And, cst.Or)],
    "control": [(cst.Break, cst.Continue)],
}
_OPPOSITE_NAMES = [
    ("min", "max"),
    ("any", "all"),
    ("startswith", "endswith"),
    ("lstrip", "rstrip"),
    ("lower", "upper"),
    ("floor", "ceil"),
    ("find", "rfind"),
    ("split", "rsplit"),
    ("partition", "rpartition"),
    ("ljust", "rjust"),
    ("keys", "values"),
    ("append", "extend"),
    ("union", "intersection"),
]
_OPPOSITES = {**dict(_OPPOSITE_NAMES), **{second: first for first, second in _OPPOSITE_NAMES}}
_WRAPPERS = {"abs", "int", "float", "round", "str", "bool", "list", "tuple", "set", "dict", "sorted", "reversed"}
_TIDIERS = {"strip", "lstrip", "rstrip", "lower", "upper", "copy", "replace", "casefold", "title", "capitalize"}
_ORDERED = (cst.Subtract, cst.Divide, cst.FloorDivide, cst.Power)


class Replacement(NamedTuple):
    kind: str
    first: cst.CSTNode
    last: cst.CSTNode
    text: str


class Scope:
    """What the operators know of the function around a node."""

    def __init__(
        self, module: cst.Module, tree: ast.AST, lines: list[str], spans: Mapping[cst.CSTNode, CodeRange]
    ) -> None:
        self.module, self._lines, self._spans, parts = module, lines, spans, list(ast.walk(tree))
        # Only parameters, which are sure to be bound wherever they are put.
        function = next(part for part in parts if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef))
        self.parameters = [one.arg for one in (*function.args.args, *function.args.kwonlyargs)]
        self.parameters = [name for name in self.parameters if name not in ("self", "cls")]
        self.variables = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
        self.variables |= set(self.parameters)
        called = {id(part.func) for part in parts if isinstance(part, ast.Call)}
        fields = [p for p in parts if isinstance(p, ast.Attribute) and id(p) not in called]
        self.fields = sorted({p.attr for p in fields if isinstance(p.value, ast.Name) and p.value.id == "self"})

    def text(self, node: cst.CSTNode) -> str:
        start, end = self._spans[node].start, self._spans[node].end
        whole = "\n".join(self._lines[start.line - 1 : end.line])
        return whole[start.column : len(whole) - len(self._lines[end.line - 1]) + end.column]

    def margin(self, statement: cst.CSTNode) -> str:
        start = self._spans[statement].start
        return self._lines[start.line - 1][: start.column]


def replacements(node: cst.CSTNode, scope: Scope) -> Iterator[Replacement]:
    yield from (Replacement(kind, node, node, text) for kind, text in _of_the_node(node, scope))
    if isinstance(node, cst.IndentedBlock):
        yield from _of_statements(node, scope)
    for part in _operands(node):
        if isinstance(part, cst.Name) and part.value in scope.variables:
            others = [name for name in scope.parameters if name != part.value]
            yield from (Replacement("variable", part, part, name) for name in _likest(part.value, others))


def _likest(name: str, others: list[str]) -> list[str]:
    return difflib.get_close_matches(name, others, n=1, cutoff=0)


def _operands(node: cst.CSTNode) -> list[cst.BaseExpression | None]:
    if isinstance(node, cst.BinaryOperation):
        return [node.left, node.right]
    if isinstance(node, cst.ComparisonTarget):
        return [node.comparator]
    return [node.value] if isinstance(node, cst.Arg | cst.Return | cst.Assign | cst.Index) else []


def _of_the_node(node: cst.CSTNode, scope: Scope) -> Iterator[tuple[str, str]]:
    for kind, pairs in _PAIRS.items():
        for pair in pairs:
            if type(node) in pair:
                other, text = pair[1 - pair.index(type(node))], scope.text(node)
                # Some operators' positions take in the spaces around them.
                yield kind, text.replace(text.strip(), scope.module.code_for_node(other()).strip())
    if isinstance(node, cst.Call):
        yield from _of_a_call(node, scope)
    elif isinstance(node, cst.Integer | cst.Name | cst.SimpleString):
        yield from _of_a_literal(node)
    elif isinstance(node, cst.Attribute) and scope.text(node.value) == "self" and node.attr.value in scope.fields:
        others = [name for name in scope.fields if name != node.attr.value]
        yield from (("attribute", f"self.{name}") for name in _likest(node.attr.value, others))
    else:
        yield from _of_an_operation(node, scope)


def _of_a_literal(node: cst.Integer | cst.Name | cst.SimpleString) -> Iterator[tuple[str, str]]:
    text = node.value
    if isinstance(node, cst.Integer) and text.isdecimal():
        yield from (("constant", str(int(text) + step)) for step in (1, -1) if int(text) + step >= 0)
    elif text in ("True", "False"):
        yield "constant", str(text != "True")
    elif isinstance(node, cst.SimpleString) and not any(map(str.isalnum, node.raw_value)):
        swapped = {" ": "", "": " ", ",": ";", ".": ",", "-": "_", "_": "-", "/": ".", ":": "=", ", ": ","}
        if node.raw_value in swapped:  # Separators only: wording is the author's own choice.
            yield "string", f"{node.prefix}{node.quote}{swapped[node.raw_value]}{node.quote}"


def _of_an_operation(node: cst.CSTNode, scope: Scope) -> Iterator[tuple[str, str]]:
    def whole(part: cst.BaseExpression) -> str:
        return scope.module.code_for_node(part)  # With its own brackets, which its position leaves out.

    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Not | cst.Minus):
        yield "negation", whole(node.expression)
    elif isinstance(node, cst.BooleanOperation) and not node.lpar:
        yield from (("condition", whole(side)) for side in (node.left, node.right))
    elif isinstance(node, cst.IfExp):
        yield "branches", f"{whole(node.orelse)} if {whole(node.test)} else {whole(node.body)}"
    elif isinstance(node, cst.BinaryOperation):
        sign = scope.module.code_for_node(node.operator)
        if isinstance(node.operator, cst.Add | cst.Subtract) and whole(node.right) == "1" and not node.lpar:
            yield "offset", whole(node.left)
        elif isinstance(node.operator, _ORDERED) and not isinstance(node.left, cst.BinaryOperation):
            yield "operands", whole(node.right) + sign + whole(node.left)
    elif isinstance(node, cst.Slice) and isinstance(node.upper, cst.Name) and node.upper.value != "None":
        yield (
            "offset",
            scope.module.code_for_node(node.with_changes(upper=cst.parse_expression(f"{node.upper.value} + 1"))),
        )


def _of_a_call(call: cst.Call, scope: Scope) -> Iterator[tuple[str, str]]:
    text, callee = scope.text(call), call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    name = callee.value if isinstance(callee, cst.Name) else ""
    arguments = [scope.text(one.value) for one in call.args]
    plain = not any(one.keyword or one.star for one in call.args)
    if name in _OPPOSITES and text.count(f"{name}(") == 1:
        yield "function", text.replace(f"{name}(", f"{_OPPOSITES[name]}(")
    if isinstance(call.func, cst.Attribute) and name in _TIDIERS:
        yield "unwrapping", scope.module.code_for_node(call.func.value)
    elif callee is call.func and name in _WRAPPERS and plain and len(arguments) == 1:
        simple = isinstance(call.args[0].value, cst.Name | cst.Attribute | cst.Call | cst.Subscript)
        yield from [("unwrapping", arguments[0])] if simple else []
    names = plain and all(isinstance(one.value, cst.Name) for one in call.args) and not name.startswith("is")
    if names and len(set(arguments)) == len(arguments) == 2 and text.endswith("({}, {})".format(*arguments)):
        yield "arguments", "{}({}, {})".format(text.rpartition("(")[0], *reversed(arguments))
    if call.args and (last := call.args[-1]).keyword and text.endswith(ending := f"{scope.text(last)})"):
        yield "argument", text.removesuffix(ending).rstrip(", ") + ")"


def _of_statements(block: cst.IndentedBlock, scope: Scope) -> Iterator[Replacement]:
    def does_work(statement: cst.BaseStatement) -> bool:
        """Without it no name goes unbound, so the bug is not given away by a `NameError`."""
        first = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
        is_call = isinstance(first, cst.Expr) and isinstance(first.value, cst.Call)
        rebinds = isinstance(first, cst.Assign) and scope.text(first.targets[0].target) in scope.parameters
        return is_call or rebinds or isinstance(first, cst.AugAssign)

    for one in block.body if len(block.body) > 1 else ():
        is_guard = isinstance(one, cst.If) and not one.orelse and len(one.body.body) == 1
        if does_work(one) or is_guard:
            yield Replacement("deletion", one, one, "")
    for one, other in pairwise(block.body):
        if does_work(one) and does_work(other) and not other.leading_lines:  # type: ignore[attr-defined]
            yield Replacement("order", one, other, f"{scope.text(other)}\n{scope.margin(one)}{scope.text(one)}")
