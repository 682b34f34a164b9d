"""The mutation operators: for one node of a function, the texts that could take its place.

Seeded draws choose among the results, so their order is part of what makes mining repeatable.
"""

import ast
import difflib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Literal, NamedTuple

import libcst as cst
from libcst.metadata import CodeRange

MutationKind = Literal[
    "argument",  # The last keyword argument is dropped.
    "arguments",  # Two arguments change places.
    "arithmetic",
    "attribute",  # Another attribute of `self`.
    "boundary",
    "branches",  # The two values of a conditional expression change places.
    "comparison",
    "condition",  # One side of `and` or `or` is dropped.
    "constant",
    "control",
    "deletion",
    "function",  # The opposite function, such as `max` for `min`.
    "logic",
    "negation",
    "offset",  # Off by one.
    "operands",
    "order",  # Two statements change places.
    "string",
    "unwrapping",  # A call such as `abs` or `strip` is dropped.
    "variable",
]
_NewText = tuple[MutationKind, str]

_OPERATOR_PAIRS: dict[MutationKind, list[tuple[type[cst.CSTNode], type[cst.CSTNode]]]] = {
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
_CONVERSIONS = {"abs", "int", "float", "round", "str", "bool", "list", "tuple", "set", "dict", "sorted", "reversed"}
_NORMALISING_METHODS = {"strip", "lstrip", "rstrip", "lower", "upper", "casefold", "title", "capitalize"}
_NORMALISING_METHODS |= {"copy", "replace"}
_NON_COMMUTATIVE = (cst.Subtract, cst.Divide, cst.FloorDivide, cst.Power)
_OTHER_SEPARATOR = {" ": "", "": " ", ",": ";", ".": ",", "-": "_", "_": "-", "/": ".", ":": "=", ", ": ","}
"""Only strings that are separators are mutated, since wording is the author's own choice."""


class Replacement(NamedTuple):
    """New text for the source from the start of the node `first` to the end of `last`."""

    kind: MutationKind
    first: cst.CSTNode
    last: cst.CSTNode
    text: str


class FunctionContext:
    """What the operators know of the function around a node: its text and its names."""

    def __init__(
        self, module: cst.Module, tree: ast.AST, lines: list[str], positions: Mapping[cst.CSTNode, CodeRange]
    ) -> None:
        """`module` and `tree` are both parsed from `lines`, which hold only the function."""
        self._module = module
        self._lines = lines
        self._positions = positions
        nodes = list(ast.walk(tree))
        function = next(node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
        arguments = (*function.args.args, *function.args.kwonlyargs)
        self.parameters = [argument.arg for argument in arguments if argument.arg not in ("self", "cls")]
        assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self.variables = assigned.union(self.parameters)
        callees = {node.func for node in nodes if isinstance(node, ast.Call)}
        attributes = [node for node in nodes if isinstance(node, ast.Attribute) and node not in callees]
        self.fields = sorted({node.attr for node in attributes if getattr(node.value, "id", "") == "self"})
        """The attributes of `self` that the function uses and does not call."""

    def text(self, node: cst.CSTNode) -> str:
        """Return the source at a node's position, which leaves out the node's own parentheses."""
        start, end = self._positions[node].start, self._positions[node].end
        whole_lines = "\n".join(self._lines[start.line - 1 : end.line])
        return whole_lines[start.column : len(whole_lines) - len(self._lines[end.line - 1]) + end.column]

    def code(self, node: cst.CSTNode) -> str:
        """Return a node's code with its own parentheses. The node need not be in the function."""
        return self._module.code_for_node(node)

    def indent(self, statement: cst.CSTNode) -> str:
        """Return the white space before a statement."""
        start = self._positions[statement].start
        return self._lines[start.line - 1][: start.column]


def replacements(node: cst.CSTNode, context: FunctionContext) -> Iterator[Replacement]:
    """Yield every mutation of a node itself, of its statements if it is a block, and of its variable operands."""
    for kind, text in _mutate_node(node, context):
        yield Replacement(kind, node, node, text)
    if isinstance(node, cst.IndentedBlock):
        yield from _mutate_block(node, context)
    for operand in _operands(node):
        if isinstance(operand, cst.Name) and operand.value in context.variables:
            # Only a parameter can take its place, since that is sure to be bound wherever it is put.
            for name in _most_similar(operand.value, context.parameters):
                yield Replacement("variable", operand, operand, name)


def _most_similar(name: str, names: list[str]) -> list[str]:
    """Return the one other name that is most like `name`, in a list that is empty if there is no other."""
    return difflib.get_close_matches(name, [other for other in names if other != name], n=1, cutoff=0)


def _operands(node: cst.CSTNode) -> list[cst.BaseExpression | None]:
    if isinstance(node, cst.BinaryOperation):
        return [node.left, node.right]
    if isinstance(node, cst.ComparisonTarget):
        return [node.comparator]
    return [node.value] if isinstance(node, cst.Arg | cst.Return | cst.Assign | cst.Index) else []


def _mutate_node(node: cst.CSTNode, context: FunctionContext) -> Iterator[_NewText]:
    yield from _swap_operator(node, context)
    if isinstance(node, cst.Call):
        yield from _mutate_callee(node, context)
        yield from _mutate_arguments(node, context)
    elif isinstance(node, cst.Integer | cst.Name | cst.SimpleString):
        yield from _mutate_literal(node)
    elif isinstance(node, cst.Attribute) and context.text(node.value) == "self" and node.attr.value in context.fields:
        for name in _most_similar(node.attr.value, context.fields):
            yield "attribute", f"self.{name}"
    else:
        yield from _mutate_operation(node, context)


def _swap_operator(node: cst.CSTNode, context: FunctionContext) -> Iterator[_NewText]:
    for kind, pairs in _OPERATOR_PAIRS.items():
        for first, second in pairs:
            if type(node) in (first, second):
                other = second if type(node) is first else first
                text = context.text(node)
                # The positions of some operators include the spaces around them.
                yield kind, text.replace(text.strip(), context.code(other()).strip())


def _mutate_literal(node: cst.Integer | cst.Name | cst.SimpleString) -> Iterator[_NewText]:
    if isinstance(node, cst.Integer) and node.value.isdecimal():
        number = int(node.value)
        yield "constant", str(number + 1)
        if number > 0:
            yield "constant", str(number - 1)
    elif node.value in ("True", "False"):
        yield "constant", "False" if node.value == "True" else "True"
    elif isinstance(node, cst.SimpleString) and node.raw_value in _OTHER_SEPARATOR:
        yield "string", f"{node.prefix}{node.quote}{_OTHER_SEPARATOR[node.raw_value]}{node.quote}"


def _mutate_operation(node: cst.CSTNode, context: FunctionContext) -> Iterator[_NewText]:
    code = context.code
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Not | cst.Minus):
        yield "negation", code(node.expression)
    elif isinstance(node, cst.BooleanOperation) and not node.lpar:
        yield "condition", code(node.left)
        yield "condition", code(node.right)
    elif isinstance(node, cst.IfExp):
        yield "branches", f"{code(node.orelse)} if {code(node.test)} else {code(node.body)}"
    elif isinstance(node, cst.BinaryOperation):
        if isinstance(node.operator, cst.Add | cst.Subtract) and code(node.right) == "1" and not node.lpar:
            yield "offset", code(node.left)
        elif isinstance(node.operator, _NON_COMMUTATIVE) and not isinstance(node.left, cst.BinaryOperation):
            yield "operands", code(node.right) + code(node.operator) + code(node.left)
    elif isinstance(node, cst.Slice) and isinstance(node.upper, cst.Name) and node.upper.value != "None":
        yield "offset", code(node.with_changes(upper=cst.parse_expression(f"{node.upper.value} + 1")))


def _function_name(call: cst.Call) -> str:
    callee = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    return callee.value if isinstance(callee, cst.Name) else ""


def _positional_values(call: cst.Call) -> list[cst.BaseExpression]:
    """Return a call's arguments if all of them are plain positional ones, and otherwise none."""
    if any(argument.keyword or argument.star for argument in call.args):
        return []
    return [argument.value for argument in call.args]


def _mutate_callee(call: cst.Call, context: FunctionContext) -> Iterator[_NewText]:
    """Call the opposite function, or drop a call that only converts or normalises a value."""
    text, name = context.text(call), _function_name(call)
    if name in _OPPOSITES and text.count(f"{name}(") == 1:
        yield "function", text.replace(f"{name}(", f"{_OPPOSITES[name]}(")
    if isinstance(call.func, cst.Attribute):
        if name in _NORMALISING_METHODS:
            yield "unwrapping", context.code(call.func.value)
    elif name in _CONVERSIONS:
        values = _positional_values(call)
        if len(values) == 1 and isinstance(values[0], cst.Name | cst.Attribute | cst.Call | cst.Subscript):
            yield "unwrapping", context.text(values[0])


def _mutate_arguments(call: cst.Call, context: FunctionContext) -> Iterator[_NewText]:
    """Swap a call's two variables, or drop its last keyword argument."""
    text, values = context.text(call), _positional_values(call)
    is_predicate = _function_name(call).startswith("is")
    if len(values) == 2 and all(isinstance(value, cst.Name) for value in values) and not is_predicate:
        first, second = map(context.text, values)
        if first != second and text.endswith(f"({first}, {second})"):
            yield "arguments", f"{text.rpartition('(')[0]}({second}, {first})"
    if call.args and call.args[-1].keyword:
        ending = f"{context.text(call.args[-1])})"
        if text.endswith(ending):
            yield "argument", text.removesuffix(ending).rstrip(", ") + ")"


def _mutate_block(block: cst.IndentedBlock, context: FunctionContext) -> Iterator[Replacement]:
    """Delete a statement or a guard, or swap two neighbouring statements."""
    if len(block.body) < 2:
        return
    for statement in block.body:
        is_guard = isinstance(statement, cst.If) and not statement.orelse and len(statement.body.body) == 1
        if is_guard or _binds_no_new_name(statement, context):
            yield Replacement("deletion", statement, statement, "")
    for first, second in pairwise(block.body):
        is_adjacent = isinstance(second, cst.SimpleStatementLine) and not second.leading_lines
        if is_adjacent and _binds_no_new_name(first, context) and _binds_no_new_name(second, context):
            swapped = f"{context.text(second)}\n{context.indent(first)}{context.text(first)}"
            yield Replacement("order", first, second, swapped)


def _binds_no_new_name(statement: cst.BaseStatement, context: FunctionContext) -> bool:
    """Tell whether a statement is a call, an update such as `+=`, or an assignment to a parameter.

    Deleting or moving such a statement leaves no name unbound, so no `NameError` gives the bug away.
    """
    if not isinstance(statement, cst.SimpleStatementLine):
        return False
    first = statement.body[0]
    if isinstance(first, cst.Assign):
        return context.text(first.targets[0].target) in context.parameters
    return isinstance(first, cst.AugAssign) or (isinstance(first, cst.Expr) and isinstance(first.value, cst.Call))
