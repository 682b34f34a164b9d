"""Small, plausible changes to a function. The rest of the file stays byte for byte."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from swe_flywheel.environments.analysis.mutation_operators import Scope, replacements
from swe_flywheel.environments.analysis.syntax import Definition, definitions, encoding_of, parse_code

# Changing these alters only wording or types, or runs at import.
_LEFT_ALONE = (cst.Annotation, cst.Assert, cst.Decorator, cst.FormattedString, cst.Parameters, cst.Raise)
_LONGEST_SPAN = 8


class Mutation(NamedTuple):
    kind: str
    line: int
    before: str
    after: str
    """Whole lines, from `line` on, without the last one's ending. Empty if they are deleted."""

    def applied(self, source: bytes) -> bytes:
        lines, encoding = source.splitlines(True), encoding_of(source).removesuffix("-sig")
        first, stop = self.line - 1, self.line + self.before.count("\n")
        last = lines[stop - 1]
        ending = last[len(last.rstrip(b"\r\n")) :]
        between = lines[first][len(lines[first].rstrip(b"\r\n")) :]
        lines[first:stop] = [self.after.encode(encoding).replace(b"\n", between) + ending] if self.after else []
        return b"".join(lines)


def mutations(source: bytes) -> tuple[Mutation, ...]:
    """Every mutation inside a function's body, in the order of the source."""
    return tuple(found for function in definitions(source) for found in mutations_of(source, function.lines))


@lru_cache(maxsize=4096)
def mutations_of(source: bytes, function: range) -> tuple[Mutation, ...]:
    """Only the function's lines are parsed, since libcst takes seconds over a long file."""
    try:
        lines = re.split(r"\r\n|\r|\n", source.decode(encoding_of(source)))[function.start - 1 : function.stop - 1]
        lines = ["if 1:" if lines[0][:1].isspace() else "", *lines]
        module = cst.parse_module("\n".join(lines) + "\n")
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        tree = parse_code("\n".join(lines))
    except (cst.ParserSyntaxError, SyntaxError, RecursionError, UnicodeDecodeError):
        return ()
    scope, found = Scope(module, tree, lines, positions), dict[tuple[int, str], Mutation]()
    for node in _inside_functions(module, inside=False):
        for kind, first, last, text in replacements(node, scope):
            span = CodeRange(positions[first].start, positions[last].end)
            if mutation := _edited(kind, lines, span, text, function.start - 2):
                found.setdefault((mutation.line, mutation.after), mutation)
    return tuple(found.values())


def changes_the_meaning(function: Definition, mutant: bytes) -> bool:
    """The mutant is valid Python, and its function is still there and is not the same code."""
    twins = [one for one in definitions(mutant) if one.lines.start == function.lines.start]
    return any(ast.dump(one.node) != ast.dump(function.node) for one in twins)


def _edited(kind: str, lines: list[str], span: CodeRange, text: str, offset: int) -> Mutation | None:
    start, end = span.start, span.end
    before = "\n".join(lines[start.line - 1 : end.line])
    after = lines[start.line - 1][: start.column] + text + lines[end.line - 1][end.column :]
    if kind in ("deletion", "order", "branches"):
        # A comment left without its code, or a doubled gap, would mark the spot.
        above, below = lines[start.line - 2].strip(), "".join(lines[end.line : end.line + 1]).strip()
        if "#" in before or above.startswith("#") or (kind == "deletion" and not (above or below)):
            return None
    elif start.line != end.line:
        return None
    changed = after.split() != before.split() and end.line - start.line < _LONGEST_SPAN
    return Mutation(kind, start.line + offset, before, after if after.strip() else "") if changed else None


def _inside_functions(node: cst.CSTNode, inside: bool) -> Iterator[cst.CSTNode]:
    if inside:
        yield node
    for child in node.children:
        is_docstring = isinstance(child, cst.Expr) and isinstance(child.value, cst.BaseString)
        if not (is_docstring or isinstance(child, _LEFT_ALONE)):
            yield from _inside_functions(child, inside or (isinstance(node, cst.FunctionDef) and child is node.body))
