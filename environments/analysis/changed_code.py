"""Where a change is in the source, and what the code there is made of."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from swe_flywheel.environments.analysis.slicing import names_bound
from swe_flywheel.environments.analysis.syntax import (
    Definition,
    Function,
    changed_functions,
    definitions,
    nodes,
    parse,
    strings,
)
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.patches.unified_diff import hunks
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_source

_LONGEST_WORD, _MOST_USERS = 24, 8


class Focus(NamedTuple):
    paths: list[str]
    """The source files that gold changes, and those that use a value that it changes."""
    functions: list[tuple[str, Definition]]
    """Those that gold changes, then those that use such a value."""
    lines: dict[str, list[int]]
    numbers: list[float]
    words: list[str]
    options: list[str]
    """Every short string in the files."""
    zero: bool = False
    """One of the functions compares a variable with zero."""

    def widened(self, other: "Focus") -> "Focus":
        """Also the places and constants of another change. The changed lines stay this one's."""
        both: dict[str, Any] = {
            name: [*(one for one in getattr(other, name) if one not in getattr(self, name)), *getattr(self, name)]
            for name in ("numbers", "words", "options")
        }
        functions = [*other.functions, *(one for one in self.functions if one not in other.functions)]
        return self._replace(paths=list(dict.fromkeys([*self.paths, *other.paths])), functions=functions, **both)


def find_focus(start: Tree, gold: Tree) -> Focus:
    paths = [path for path in source_changes(start, gold) if path in gold]
    spans = {path: hunks(content(start, path), content(gold, path)) for path in paths}
    lines = {path: sorted({n for _, new in found for n in new or [new.start]}) for path, found in spans.items()}
    values = [node for path in paths for node in _changed_values(content(gold, path), set(lines[path]))]
    functions = changed_functions(start, gold)
    functions += [one for one in _users(gold, paths, values) if one not in functions][:_MOST_USERS]
    old = dict.fromkeys(value for _, one in changed_functions(gold, start) for value in _constants(one.node))
    new = dict.fromkeys(value for node in (*values, *(one.node for _, one in functions)) for value in _constants(node))
    constants = sorted(old | new, key=lambda value: value in old and value in new)  # What changed comes first.
    paths = list(dict.fromkeys([*paths, *(path for path, _ in functions)]))
    return Focus(
        paths,
        functions,
        lines,
        numbers=[one for one in constants if isinstance(one, int | float) and abs(one) < 1e100],
        words=list(dict.fromkeys(word for one in constants if isinstance(one, str) for word in _words(one))),
        options=sorted({one for path in paths for one in strings(content(gold, path)) if len(one) <= _LONGEST_WORD}),
        zero=any(_compares_with_zero(node) for _, one in functions for node in ast.walk(one.node)),
    )


def _compares_with_zero(node: ast.AST) -> bool:
    named = isinstance(node, ast.Compare) and isinstance(node.left, ast.Name | ast.Attribute)
    return named and any(ast.unparse(other) == "0" for other in getattr(node, "comparators", ()))


def _changed_values(source: bytes, lines: set[int]) -> Iterator[ast.stmt]:
    """Assignments in a module or a class, such as a table or a pattern."""
    module = parse(source)
    queue = list(module.body if module else ())
    for node in queue:
        if isinstance(node, ast.ClassDef | ast.If | ast.Try):
            queue += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
        elif isinstance(node, ast.Assign | ast.AnnAssign) and lines & set(
            range(node.lineno, (node.end_lineno or 0) + 1)
        ):
            yield node


def _users(gold: Tree, paths: list[str], values: list[ast.stmt]) -> Iterator[tuple[str, Definition]]:
    names = {name for node in values for name in names_bound(node) if not name.startswith("__")}
    for path in dict.fromkeys([*paths, *filter(is_source, sorted(gold))]) if names else ():
        if any(name.encode() in gold[path].data for name in names):
            for one in definitions(gold[path].data):
                if any(getattr(part, "id", getattr(part, "attr", "")) in names for part in ast.walk(one.node)):
                    yield path, one


def _constants(node: ast.AST) -> Iterator[object]:
    """Those that decide something: not a docstring, a message or a flag."""
    if isinstance(node, ast.Constant) and type(node.value) in (int, float, str, bytes):
        yield node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
    for child in ast.iter_child_nodes(node):
        is_prose = isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)
        if not (is_prose or isinstance(child, ast.Raise) or (isinstance(node, Function) and child is node.returns)):
            yield from _constants(child)


def _words(text: str) -> list[str]:
    """A pattern gives the words and marks that it looks for."""
    if len(text) <= _LONGEST_WORD and not re.search(r"\\[a-zA-Z]|\[.+\]|\(.*\|", text):
        return [text] if text else []
    plain = re.sub(r"\\[a-zA-Z]|\(\?(P<\w+>|<?[:=!])|\w-\w|\{[\d,]+\}", " ", text)
    return re.findall(r"[A-Za-z_]{2,}|[^\w\s\\()\[\]|*+?^$]", plain)[:40]


@lru_cache(maxsize=32)
def messages(source: bytes) -> set[str]:
    """The fixed parts of what the code raises or warns with."""
    holders = (
        node
        for node in nodes(source)
        if isinstance(node, ast.Raise) or (isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "warn")
    )
    texts = (part.value for node in holders for part in ast.walk(node) if isinstance(part, ast.Constant))
    pieces = (
        piece for text in texts if isinstance(text, str) for piece in re.split(r"%\(?\w*\)?[srd]|\{[^}]*\}", text)
    )
    return {piece.strip() for piece in pieces if " " in piece.strip()}


def new_names(start: Tree, gold: Tree) -> set[str]:
    """What the changed files define, take or spell out with gold, and did not before."""
    paths = source_changes(start, gold)
    had, has = ({name for path in paths for name in _given(content(tree, path))} for tree in (start, gold))
    return has - had


def _given(source: bytes) -> Iterator[str]:
    for node in nodes(source):
        if isinstance(node, Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            yield node.value
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
