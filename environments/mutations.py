"""Small, plausible changes to one line of a function. The rest of the file stays byte for byte."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from swe_flywheel.environments.syntax import encoding_of, parse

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
]
_OPPOSITES = {**dict(_OPPOSITE_NAMES), **{second: first for first, second in _OPPOSITE_NAMES}}
# Changing these alters only wording or types, or runs at import.
_LEFT_ALONE = (cst.Annotation, cst.Assert, cst.Decorator, cst.FormattedString, cst.Parameters, cst.Raise)


class Mutation(NamedTuple):
    kind: str
    line: int
    before: str
    after: str
    """The whole line, without its ending."""

    def applied(self, source: bytes) -> bytes:
        lines, encoding = source.splitlines(True), encoding_of(source).removesuffix("-sig")
        lines[self.line - 1] = lines[self.line - 1].replace(self.before.encode(encoding), self.after.encode(encoding))
        return b"".join(lines)


@lru_cache(maxsize=64)
def mutations(source: bytes) -> tuple[Mutation, ...]:
    """Every mutation inside a function's body, in the order of the source."""
    if parse(source) is None:
        return ()
    try:
        module = cst.parse_module(source)
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    except (cst.ParserSyntaxError, RecursionError):
        return ()
    lines, found = re.split(r"\r\n|\r|\n", source.decode(encoding_of(source))), []
    for node in _inside_functions(module, inside=False):
        start, end = positions[node].start, positions[node].end
        if start.line == end.line:
            line = lines[start.line - 1]
            for kind, text in _replacements(node, line[start.column : end.column], module):
                found.append(Mutation(kind, start.line, line, line[: start.column] + text + line[end.column :]))
    return tuple(found)


def _inside_functions(node: cst.CSTNode, inside: bool) -> Iterator[cst.CSTNode]:
    if inside:
        yield node
    for child in node.children:
        if not isinstance(child, _LEFT_ALONE):
            yield from _inside_functions(child, inside or (isinstance(node, cst.FunctionDef) and child is node.body))


def _replacements(node: cst.CSTNode, text: str, module: cst.Module) -> Iterator[tuple[str, str]]:
    for kind, pairs in _PAIRS.items():
        for pair in pairs:
            if type(node) in pair:
                other = pair[1 - pair.index(type(node))]
                # Some operators' positions take in the spaces around them.
                yield kind, text.replace(text.strip(), module.code_for_node(other()).strip())
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Not):
        yield "negation", text.removeprefix("not").lstrip()
    elif isinstance(node, cst.Integer) and text.isdecimal():
        yield from (("constant", str(int(text) + step)) for step in (1, -1) if int(text) + step >= 0)
    elif isinstance(node, cst.Name) and text in ("True", "False"):
        yield "constant", str(text != "True")
    elif isinstance(node, cst.Call):
        yield from _call_replacements(node, text)


def _call_replacements(call: cst.Call, text: str) -> Iterator[tuple[str, str]]:
    callee = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    if isinstance(callee, cst.Name) and callee.value in _OPPOSITES and text.count(f"{callee.value}(") == 1:
        yield "function", text.replace(f"{callee.value}(", f"{_OPPOSITES[callee.value]}(")
    names = [a.value.value for a in call.args if isinstance(a.value, cst.Name) and not a.keyword and not a.star]
    if len(names) == len(call.args) == 2 and names[0] != names[1] and text.endswith(f"({names[0]}, {names[1]})"):
        yield "arguments", f"{text.rpartition('(')[0]}({names[1]}, {names[0]})"
