"""Describes a fix: the files, functions and lines that it changes, and the constants and names in that code."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeVar

from swe_flywheel.environments.analysis.slicing import names_bound
from swe_flywheel.environments.analysis.syntax import (
    Definition,
    Function,
    changed_functions,
    definitions,
    is_bare_constant,
    lines_of,
    nodes,
    string_constants,
    top_level_statements,
)
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_source

_MAX_WORD_LENGTH = 24
_MAX_WORDS_PER_STRING = 40
_MAX_USING_FUNCTIONS = 8
_LOOKS_LIKE_REGEX = re.compile(r"\\[a-zA-Z]|\[.+\]|\(.*\|")
_REGEX_SYNTAX = re.compile(r"\\[a-zA-Z]|\(\?(P<\w+>|<?[:=!])|\w-\w|\{[\d,]+\}")
_WORD_OR_PUNCTUATION = re.compile(r"[A-Za-z_]{2,}|[^\w\s\\()\[\]|*+?^$]")
_FORMAT_PLACEHOLDER = re.compile(r"%\(?\w*\)?[srd]|\{[^}]*\}")

_Item = TypeVar("_Item")


class Focus(NamedTuple):
    """The code that a fix changes, at which the search for inputs is aimed."""

    paths: list[str]
    """The source files that gold changes, and those that use a value that it changes."""
    functions: list[tuple[str, Definition]]
    """The functions that gold changes, then those that use such a value, each with its path."""
    lines: dict[str, list[int]]
    """Gold's changed lines, by path."""
    numbers: list[float]
    """The numbers in that code. Those that the fix adds or removes come first."""
    words: list[str]
    """Its short strings and the words of its long ones, in the same order."""
    options: list[str]
    """Every short string in the files."""
    zero: bool = False
    """One of the functions compares a variable with zero."""

    def merged_with(self, other: "Focus") -> "Focus":
        """Add the files, functions and constants of another change. The changed lines stay those of this one."""
        return self._replace(
            paths=list(dict.fromkeys([*self.paths, *other.paths])),
            functions=other.functions + _without(self.functions, other.functions),
            numbers=_without(other.numbers, self.numbers) + self.numbers,
            words=_without(other.words, self.words) + self.words,
            options=_without(other.options, self.options) + self.options,
        )


def _without(items: Iterable[_Item], excluded: list[_Item]) -> list[_Item]:
    return [item for item in items if item not in excluded]


def find_focus(start: Tree, gold: Tree) -> Focus:
    """Describe the source that differs between the starting tree and gold."""
    changed_paths = [path for path in source_changes(start, gold) if path in gold]
    lines = {path: _changed_lines(content(start, path), content(gold, path)) for path in changed_paths}
    assignments = [node for path in changed_paths for node in _assignments_on(content(gold, path), set(lines[path]))]
    functions = changed_functions(start, gold)
    functions += _without(_functions_using(gold, changed_paths, assignments), functions)[:_MAX_USING_FUNCTIONS]
    function_nodes = [function.node for _, function in functions]

    old = _distinct_constants(function.node for _, function in changed_functions(gold, start))
    new = _distinct_constants([*assignments, *function_nodes])
    constants = sorted(old | new, key=lambda value: value in old and value in new)  # What changed comes first.
    paths = list(dict.fromkeys([*changed_paths, *(path for path, _ in functions)]))
    all_strings = {text for path in paths for text in string_constants(content(gold, path))}
    return Focus(
        paths,
        functions,
        lines,
        numbers=[value for value in constants if isinstance(value, int | float) and abs(value) < 1e100],
        words=list(dict.fromkeys(word for value in constants if isinstance(value, str) for word in _words_in(value))),
        options=sorted(text for text in all_strings if len(text) <= _MAX_WORD_LENGTH),
        zero=any(_compares_with_zero(node) for function in function_nodes for node in ast.walk(function)),
    )


def _changed_lines(old: bytes, new: bytes) -> list[int]:
    """Return the changed lines of the new text. Where lines were only deleted, the line after the gap counts."""
    return sorted({line for _, added in changed_line_ranges(old, new) for line in added or [added.start]})


def _assignments_on(source: bytes, lines: set[int]) -> Iterator[ast.stmt]:
    """Yield the assignments in a module or a class, such as a table or a pattern, that have one of these lines."""
    queue = top_level_statements(source)
    for node in queue:
        if isinstance(node, ast.ClassDef | ast.If | ast.Try):
            queue += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
        elif isinstance(node, ast.Assign | ast.AnnAssign) and not lines.isdisjoint(lines_of(node)):
            yield node


def _functions_using(gold: Tree, paths: list[str], assignments: list[ast.stmt]) -> Iterator[tuple[str, Definition]]:
    """Yield the functions that mention a name that these assignments bind, those in `paths` first."""
    names = {name for node in assignments for name in names_bound(node) if not name.startswith("__")}
    if not names:
        return
    for path in dict.fromkeys([*paths, *filter(is_source, sorted(gold))]):
        source = gold[path].data
        if not any(name.encode() in source for name in names):
            continue
        for function in definitions(source):
            if any(getattr(part, "id", getattr(part, "attr", "")) in names for part in ast.walk(function.node)):
                yield path, function


def _compares_with_zero(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Compare) and isinstance(node.left, ast.Name | ast.Attribute)):
        return False
    return any(ast.unparse(other) == "0" for other in node.comparators)


def _distinct_constants(roots: Iterable[ast.AST]) -> dict[object, None]:
    return dict.fromkeys(value for root in roots for value in _constants(root))


def _constants(node: ast.AST) -> Iterator[object]:
    """Yield the numbers and strings that can decide something: not docstrings, error messages or a return type."""
    if isinstance(node, ast.Constant) and type(node.value) in (int, float, str, bytes):
        yield node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
    for child in ast.iter_child_nodes(node):
        is_return_type = isinstance(node, Function) and child is node.returns
        if not (is_bare_constant(child) or isinstance(child, ast.Raise) or is_return_type):
            yield from _constants(child)


def _words_in(text: str) -> list[str]:
    """Return a short string itself. Of a long one or a regular expression, return its words and punctuation."""
    if len(text) <= _MAX_WORD_LENGTH and not _LOOKS_LIKE_REGEX.search(text):
        return [text] if text else []
    return _WORD_OR_PUNCTUATION.findall(_REGEX_SYNTAX.sub(" ", text))[:_MAX_WORDS_PER_STRING]


@lru_cache(maxsize=32)
def raised_messages(source: bytes) -> set[str]:
    """Return the fixed phrases, between any placeholders, of the messages that the code raises or warns with."""
    constants = (part.value for part in _nodes_of_messages(source) if isinstance(part, ast.Constant))
    pieces = (piece.strip() for text in constants if isinstance(text, str) for piece in _FORMAT_PLACEHOLDER.split(text))
    return {piece for piece in pieces if " " in piece}


def _nodes_of_messages(source: bytes) -> Iterator[ast.AST]:
    """Yield every node within a `raise` statement or a call of `warn`."""
    for node in nodes(source):
        if isinstance(node, ast.Raise) or (isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "warn"):
            yield from ast.walk(node)


def new_names(start: Tree, gold: Tree) -> set[str]:
    """Return the names that the changed files offer to callers with gold, and did not offer before."""
    paths = source_changes(start, gold)
    before = {name for path in paths for name in _offered_names(content(start, path))}
    after = {name for path in paths for name in _offered_names(content(gold, path))}
    return after - before


def _offered_names(source: bytes) -> Iterator[str]:
    """Yield the names of functions, classes, parameters and assigned attributes, and the strings that are one name."""
    for node in nodes(source):
        if isinstance(node, Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            yield node.value
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
