"""A function in another shape that does the same: its logic turned round, or a helper extracted or inlined. Pure."""

import ast
import copy
import re

from swe_flywheel.environments.analysis.slicing import all_bound, names_used
from swe_flywheel.environments.analysis.syntax import Definition, definitions, encoding_of, parse, parse_code

_MIRRORED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}
# Code that has any of these can tell which frame or class it is in.
_BOUND_TO_ITS_PLACE = re.compile(
    r"\b(yield|await|super|locals|vars|eval|exec|lambda|for|\w*frame\w*|stacklevel)\b|:=|\b__"
)


def equivalent_logic(source: bytes, function: Definition, suffix: str) -> bytes:
    return _replaced(source, function, _TurnRound().visit(copy.deepcopy(function.node)))


def helper_extracted(source: bytes, function: Definition, suffix: str) -> bytes:
    node, module = copy.deepcopy(function.node), parse(source)
    last = node.body[-1]
    if not (module and isinstance(last, ast.Return) and last.value) or _BOUND_TO_ITS_PLACE.search(ast.unparse(last)):
        return source
    parameters = {one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)}
    certain = parameters | all_bound(one for one in node.body if isinstance(one, ast.Assign))
    if not (local := names_used(last.value) & (parameters | all_bound(node.body))) <= certain:
        return source
    call = f"_result_{function.lines.start}_{suffix}({', '.join(sorted(local))})"
    helper = f"def {call}:\n    {ast.unparse(last)}\n\n\n"
    node.body[-1] = ast.Return(ast.Name(call))
    top = next(one for one in module.body if (one.end_lineno or 0) >= function.node.lineno)
    first = min(part.lineno for part in (top, *getattr(top, "decorator_list", ())))
    lines = _replaced(source, function, node).splitlines(True)
    return b"".join([*lines[: first - 1], _encoded(source, helper), *lines[first - 1 :]])


def helpers_inlined(source: bytes, function: Definition, suffix: str) -> bytes:
    helpers = {one.name: one.node for one in definitions(source) if re.fullmatch(r"_[^_.][^.]*", one.name)}
    helpers.pop(function.name, None)
    local = all_bound(function.node.body) | {
        one.arg for one in ast.walk(function.node.args) if isinstance(one, ast.arg)
    }
    inlining = _InlineHelper({name: one for name, one in helpers.items() if not names_used(one) & local})
    node = inlining.visit(copy.deepcopy(function.node))
    return _replaced(source, function, node)


class _TurnRound(ast.NodeTransformer):
    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if not node.orelse:
            return node
        return type(node)(ast.UnaryOp(ast.Not(), node.test), node.orelse, node.body)  # type: ignore[arg-type]

    visit_IfExp = visit_If

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        other, mirrored = node.comparators[0], _MIRRORED.get(type(node.ops[0]))
        if mirrored and len(node.ops) == 1 and type(getattr(other, "value", None)) in (int, float):
            return ast.Compare(other, [mirrored()], [node.left])
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return node


class _InlineHelper(ast.NodeTransformer):
    """Only a helper that is one expression, called with plain names and constants."""

    def __init__(self, helpers: dict[str, ast.FunctionDef | ast.AsyncFunctionDef]) -> None:
        self._helpers = helpers

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        helper = self._helpers.get(getattr(node.func, "id", ""))
        if not isinstance(helper, ast.FunctionDef) or helper.decorator_list or node.keywords:
            return node
        *before, last = helper.body[1:] or helper.body if ast.get_docstring(helper) else helper.body
        names = [one.arg for one in ast.walk(helper.args) if isinstance(one, ast.arg)]
        plain = len(names) == len(helper.args.args) == len(node.args)
        plain = plain and all(isinstance(one, ast.Name | ast.Constant) for one in node.args)
        if before or not (plain and isinstance(last, ast.Return) and last.value):
            return node
        if _BOUND_TO_ITS_PLACE.search(ast.unparse(last)):
            return node
        given, value = dict(zip(names, map(ast.unparse, node.args), strict=True)), copy.deepcopy(last.value)
        for name in (part for part in ast.walk(value) if isinstance(part, ast.Name)):
            name.id = (
                given.get(name.id, name.id) if given.get(name.id, name.id).isidentifier() else f"({given[name.id]})"
            )
        return value


def _replaced(source: bytes, function: Definition, node: ast.AST) -> bytes:
    if ast.dump(node) == ast.dump(function.node):
        return source
    lines = source.splitlines(True)
    margin = lines[function.node.lineno - 1][: function.node.col_offset].decode("latin-1")
    text = _encoded(source, _indented(ast.unparse(node), margin) + "\n")
    return b"".join([*lines[: function.lines.start - 1], text, *lines[function.lines.stop - 1 :]])


def _encoded(source: bytes, text: str) -> bytes:
    return text.encode(encoding_of(source).removesuffix("-sig"), "backslashreplace")


def _indented(code: str, margin: str) -> str:
    """Not inside a docstring, whose text would change."""
    texts = [one for one in ast.walk(parse_code(code)) if isinstance(one, ast.Constant)]
    inside = {line for one in texts for line in range(one.lineno + 1, (one.end_lineno or 0) + 1)}
    lines = enumerate(code.split("\n"), 1)
    return "\n".join(line if number in inside or not line else margin + line for number, line in lines)
