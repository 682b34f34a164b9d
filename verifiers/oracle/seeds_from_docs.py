"""Making self-contained calls from the `>>>` examples of docstrings and manuals."""

import ast
import doctest
from collections.abc import Iterator, Sequence
from contextlib import suppress

from swe_flywheel.environments.analysis.slicing import backward_slice, format_call, names_bound_in
from swe_flywheel.environments.analysis.syntax import Function, nodes, parse, parse_code
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.import_paths import dotted_names

_MANUAL_SUFFIXES = (".md", ".rst", ".txt")
_STATEMENTS_OF_CONTEXT = 12
_MOST_STATEMENTS_PER_TEXT = 120


def docstring_examples(tree: Tree, path: str, roots: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield a call for each example in a file's docstrings, with the line that its function or class starts on."""
    source = content(tree, path)
    module_name = min(dotted_names([path], roots), key=len, default="")
    module = parse(source)
    defined = names_bound_in(module.body if module else ())
    for node in nodes(source):
        docstring = ast.get_docstring(node) if isinstance(node, Function | ast.ClassDef | ast.Module) else None
        if docstring and ">>>" in docstring:
            line = getattr(node, "lineno", 1)
            yield from ((line, call) for call in _calls_in(docstring, module_name, defined))


def manual_examples(tree: Tree) -> Iterator[str]:
    """Yield a call for each example in the tree's Markdown, reStructuredText and plain text files."""
    for path, file in sorted(tree.items()):
        if path.endswith(_MANUAL_SUFFIXES) and b">>>" in file.data:
            yield from _calls_in(file.data.decode(errors="replace").replace("```", "\n"), "", set())


def _calls_in(text: str, module: str, defined: set[str]) -> Iterator[str]:
    """Yield each expression that shows a result, with the earlier statements that it needs.

    doctest gives an example the names that are `defined` in its module, so here those are imported.
    """
    earlier: list[ast.stmt] = []
    for statement, shows_result in list(_example_statements(text))[:_MOST_STATEMENTS_PER_TEXT]:
        if not (isinstance(statement, ast.Expr) and shows_result):
            earlier.append(statement)
            continue
        old_imports = [
            node for node in earlier[:-_STATEMENTS_OF_CONTEXT] if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        steps, unbound = backward_slice([*old_imports, *earlier[-_STATEMENTS_OF_CONTEXT:]], statement)
        star_imports = [node for node in earlier if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"]
        own_imports = [ast.ImportFrom(module, [ast.alias(name)], 0) for name in sorted(unbound & defined)]
        if call := format_call([*star_imports, *own_imports, *steps], statement.value):
            yield call


def _example_statements(text: str) -> Iterator[tuple[ast.stmt, bool]]:
    """Yield each statement of a text's examples, with whether its example shows a result."""
    with suppress(ValueError):  # Its indentation is not doctest's.
        for example in doctest.DocTestParser().get_examples(text):
            with suppress(SyntaxError, ValueError, RecursionError):
                yield from ((statement, bool(example.want)) for statement in parse_code(example.source).body)
