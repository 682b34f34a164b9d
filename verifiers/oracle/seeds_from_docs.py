"""Calls from the `>>>` examples of docstrings and manuals."""

import ast
import doctest
from collections.abc import Iterator, Sequence
from contextlib import suppress

from swe_flywheel.environments.analysis.slicing import all_bound, as_call, needed
from swe_flywheel.environments.analysis.syntax import Function, nodes, parse, parse_code
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.roles.path_kinds import dotted_names

_MANUALS, _REMEMBERED, _EXAMPLES = (".md", ".rst", ".txt"), 12, 120


def docstring_examples(tree: Tree, path: str, roots: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each with the line that its function or class starts on."""
    module, source = min(dotted_names([path], roots), key=len, default=""), parse(content(tree, path))
    defined = all_bound(source.body if source else ())
    for node in nodes(content(tree, path)):
        if isinstance(node, Function | ast.ClassDef | ast.Module) and ">>>" in (text := ast.get_docstring(node) or ""):
            yield from ((getattr(node, "lineno", 1), call) for call in _calls(text, module, defined))


def manual_examples(tree: Tree) -> Iterator[str]:
    for path, file in sorted(tree.items()):
        if path.endswith(_MANUALS) and b">>>" in file.data:
            yield from _calls(file.data.decode(errors="replace").replace("```", "\n"), "", set())


def _calls(text: str, module: str, defined: set[str]) -> Iterator[str]:
    """doctest gives an example the names of its module."""
    before: list[ast.stmt] = []
    for statement, shows in list(_statements(text))[:_EXAMPLES]:
        if isinstance(statement, ast.Expr) and shows:
            imports = [one for one in before[:-_REMEMBERED] if isinstance(one, ast.Import | ast.ImportFrom)]
            kept, open_names = needed([*imports, *before[-_REMEMBERED:]], statement)
            kept[:0] = [ast.ImportFrom(module, [ast.alias(name)], 0) for name in sorted(open_names & defined)]
            kept[:0] = [one for one in before if isinstance(one, ast.ImportFrom) and one.names[0].name == "*"]
            if call := as_call(kept, statement.value):
                yield call
        else:
            before.append(statement)


def _statements(text: str) -> Iterator[tuple[ast.stmt, bool]]:
    """With whether the example shows a result."""
    with suppress(ValueError):  # Its indentation is not doctest's.
        for example in doctest.DocTestParser().get_examples(text):
            with suppress(SyntaxError, ValueError, RecursionError):
                yield from ((one, bool(example.want)) for one in parse_code(example.source).body)
