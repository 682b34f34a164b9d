"""Makes small, plausible changes to a function. The rest of the file stays the same, byte for byte."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from swe_flywheel.environments.analysis.mutation_operators import FunctionContext, MutationKind, replacements
from swe_flywheel.environments.analysis.syntax import Definition, definitions, encoding_of, parse_code

# Changing these alters only wording or types, or code that runs on import.
_NEVER_MUTATED = (cst.Annotation, cst.Assert, cst.Decorator, cst.FormattedString, cst.Parameters, cst.Raise)
_MAX_MUTATED_LINES = 8


class Mutation(NamedTuple):
    """One change to a source file, as the whole lines before and after it."""

    kind: MutationKind
    line: int
    """The number of the first of those lines."""
    before: str
    after: str
    """Without the last line's ending. Empty if the lines are deleted."""

    def apply_to(self, source: bytes) -> bytes:
        """Return the source with this mutation, in the source's own encoding and line endings."""
        lines = source.splitlines(keepends=True)
        start, stop = self.line - 1, self.line + self.before.count("\n")
        encoded = self.after.encode(encoding_of(source).removesuffix("-sig"))
        new_text = encoded.replace(b"\n", _line_ending(lines[start])) + _line_ending(lines[stop - 1])
        lines[start:stop] = [new_text] if self.after else []
        return b"".join(lines)


def _line_ending(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


@lru_cache(maxsize=4096)
def mutations_of(source: bytes, function: range) -> tuple[Mutation, ...]:
    """Return every distinct mutation of the function on these lines, or none if it cannot be parsed.

    Only those lines are parsed, since libcst takes seconds over a long file.
    """
    try:
        all_lines = re.split(r"\r\n|\r|\n", source.decode(encoding_of(source)))
        function_lines = all_lines[function.start - 1 : function.stop - 1]
        # One line goes first, under which a method can stay indented.
        lines = ["if 1:" if function_lines[0][:1].isspace() else "", *function_lines]
        module = cst.parse_module("\n".join(lines) + "\n")
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        tree = parse_code("\n".join(lines))
    except (cst.ParserSyntaxError, SyntaxError, RecursionError, UnicodeDecodeError):
        return ()
    context = FunctionContext(module, tree, lines, positions)
    distinct: dict[tuple[int, str], Mutation] = {}
    for node in _mutable_nodes(module, in_body=False):
        for kind, first, last, text in replacements(node, context):
            span = CodeRange(positions[first].start, positions[last].end)
            if mutation := _as_mutation(kind, lines, span, text, line_offset=function.start - 2):
                distinct.setdefault((mutation.line, mutation.after), mutation)
    return tuple(distinct.values())


def changes_function(function: Definition, mutant: bytes) -> bool:
    """Tell whether the mutant is valid Python in which the function is still there, with different code."""
    counterparts = [other for other in definitions(mutant) if other.lines.start == function.lines.start]
    return any(ast.dump(other.node) != ast.dump(function.node) for other in counterparts)


def _as_mutation(kind: MutationKind, lines: list[str], span: CodeRange, text: str, line_offset: int) -> Mutation | None:
    """Put `text` in the place of `span`. Return None if that changes nothing or too much, or leaves a trace."""
    start, end = span.start, span.end
    before = "\n".join(lines[start.line - 1 : end.line])
    after = lines[start.line - 1][: start.column] + text + lines[end.line - 1][end.column :]
    if kind in ("deletion", "order", "branches"):
        # A comment left without its code, or a doubled gap, would mark the spot.
        above = lines[start.line - 2].strip()
        below = "".join(lines[end.line : end.line + 1]).strip()
        if "#" in before or above.startswith("#") or (kind == "deletion" and not (above or below)):
            return None
    elif start.line != end.line:
        return None
    if after.split() == before.split() or end.line - start.line >= _MAX_MUTATED_LINES:
        return None
    return Mutation(kind, start.line + line_offset, before, after if after.strip() else "")


def _mutable_nodes(node: cst.CSTNode, in_body: bool) -> Iterator[cst.CSTNode]:
    """Yield the nodes within function bodies, except docstrings and those that are never mutated."""
    if in_body:
        yield node
    for child in node.children:
        is_docstring = isinstance(child, cst.Expr) and isinstance(child.value, cst.BaseString)
        if not (is_docstring or isinstance(child, _NEVER_MUTATED)):
            yield from _mutable_nodes(child, in_body or (isinstance(node, cst.FunctionDef) and child is node.body))
