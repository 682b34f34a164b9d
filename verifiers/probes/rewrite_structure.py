"""Rewrites that change a function's shape and keep its behaviour: its logic inverted, or a helper extracted or inlined.

Each takes a file's source and returns the new one, which is the same if the rewrite does not apply.
"""

import ast
import copy
import re

from swe_flywheel.environments.analysis.slicing import names_bound_in, names_used
from swe_flywheel.environments.analysis.syntax import Definition, Function, definitions, encoding_of, parse, parse_code

_MIRRORED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}
_PRIVATE_TOP_LEVEL = re.compile(r"_[^_.][^.]*")
# Code that has any of these can tell which frame or class it is in.
_CANNOT_BE_MOVED = re.compile(
    r"\b(yield|await|super|locals|vars|eval|exec|lambda|for|\w*frame\w*|stacklevel)\b|:=|\b__"
)


def invert_logic(source: bytes, function: Definition) -> bytes:
    """Swap the branches of the function's conditionals, and mirror its comparisons with numbers."""
    return _replace_function(source, function, _InvertLogic().visit(copy.deepcopy(function.node)))


def extract_helper(source: bytes, function: Definition, suffix: str) -> bytes:
    """Move the function's last `return` into a new private function, whose name ends in `suffix`."""
    module = parse(source)
    node = copy.deepcopy(function.node)
    last = node.body[-1]
    if not (module and isinstance(last, ast.Return) and last.value) or _CANNOT_BE_MOVED.search(ast.unparse(last)):
        return source
    parameters = set(_parameter_names(node))
    always_bound = parameters | names_bound_in(
        statement for statement in node.body if isinstance(statement, ast.Assign)
    )
    locals_used = names_used(last.value) & (parameters | names_bound_in(node.body))
    if not locals_used <= always_bound:
        return source
    call = f"_result_{function.lines.start}_{suffix}({', '.join(sorted(locals_used))})"
    helper = f"def {call}:\n    {ast.unparse(last)}\n\n\n"
    node.body[-1] = ast.Return(ast.Name(call))
    # The helper goes before the top-level statement that holds the function, and before its decorators.
    enclosing = next(statement for statement in module.body if (statement.end_lineno or 0) >= function.node.lineno)
    first_line = min(part.lineno for part in (enclosing, *getattr(enclosing, "decorator_list", ())))
    lines = _replace_function(source, function, node).splitlines(True)
    return b"".join([*lines[: first_line - 1], _encode_like(source, helper), *lines[first_line - 1 :]])


def inline_helpers(source: bytes, function: Definition) -> bytes:
    """Replace the function's calls of simple private helpers in the same file by the expressions that they return."""
    helpers = {other.name: other.node for other in definitions(source) if _PRIVATE_TOP_LEVEL.fullmatch(other.name)}
    helpers.pop(function.name, None)
    local_names = names_bound_in(function.node.body) | set(_parameter_names(function.node))
    without_clashes = {name: helper for name, helper in helpers.items() if not names_used(helper) & local_names}
    return _replace_function(source, function, _InlineHelpers(without_clashes).visit(copy.deepcopy(function.node)))


class _InvertLogic(ast.NodeTransformer):
    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        """Negate the condition and swap the branches, if there are two."""
        self.generic_visit(node)
        if not node.orelse:
            return node
        return type(node)(ast.UnaryOp(ast.Not(), node.test), node.orelse, node.body)  # type: ignore[arg-type]

    visit_IfExp = visit_If

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Turn `x < 3` into `3 > x`."""
        right = node.comparators[0]
        mirrored = _MIRRORED.get(type(node.ops[0]))
        if mirrored and len(node.ops) == 1 and isinstance(right, ast.Constant) and type(right.value) in (int, float):
            return ast.Compare(right, [mirrored()], [node.left])
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        """Leave an f-string alone."""
        return node


class _InlineHelpers(ast.NodeTransformer):
    def __init__(self, helpers: dict[str, Function]) -> None:
        self._helpers = helpers

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Inline the call if its helper is one expression, and its arguments are plain names and constants."""
        self.generic_visit(node)
        helper = self._helpers.get(node.func.id) if isinstance(node.func, ast.Name) else None
        if not isinstance(helper, ast.FunctionDef) or helper.decorator_list or node.keywords:
            return node
        parameters = _parameter_names(helper)
        is_positional = len(parameters) == len(helper.args.args) == len(node.args)
        is_plain = all(isinstance(argument, ast.Name | ast.Constant) for argument in node.args)
        returned = _sole_returned_expression(helper)
        if not (is_positional and is_plain and returned):
            return node
        arguments = dict(zip(parameters, map(ast.unparse, node.args), strict=True))
        inlined = copy.deepcopy(returned)
        for part in ast.walk(inlined):
            if isinstance(part, ast.Name) and part.id in arguments:
                text = arguments[part.id]
                part.id = text if text.isidentifier() else f"({text})"
        return inlined


def _sole_returned_expression(helper: ast.FunctionDef) -> ast.expr | None:
    """Return the expression of a helper that is one `return` after any docstring, if it can be moved."""
    body = helper.body[1:] if ast.get_docstring(helper) else helper.body
    if len(body) == 1 and isinstance(body[0], ast.Return) and not _CANNOT_BE_MOVED.search(ast.unparse(body[0])):
        return body[0].value
    return None


def _parameter_names(function: Function) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def _replace_function(source: bytes, function: Definition, node: ast.AST) -> bytes:
    """Write `node` in place of a function's lines, at the same indentation."""
    if ast.dump(node) == ast.dump(function.node):
        return source
    lines = source.splitlines(True)
    margin = lines[function.node.lineno - 1][: function.node.col_offset].decode("latin-1")
    text = _encode_like(source, _indent(ast.unparse(node), margin) + "\n")
    return b"".join([*lines[: function.lines.start - 1], text, *lines[function.lines.stop - 1 :]])


def _encode_like(source: bytes, text: str) -> bytes:
    return text.encode(encoding_of(source).removesuffix("-sig"), "backslashreplace")


def _indent(code: str, margin: str) -> str:
    """Indent code, except for the lines inside a docstring, whose text would change."""
    constants = [node for node in ast.walk(parse_code(code)) if isinstance(node, ast.Constant)]
    inside_strings = {line for node in constants for line in range(node.lineno + 1, (node.end_lineno or 0) + 1)}
    lines = enumerate(code.split("\n"), 1)
    return "\n".join(line if number in inside_strings or not line else margin + line for number, line in lines)
