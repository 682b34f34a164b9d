"""Keeping the fix and the hidden tests out of the tree that an agent gets."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from swe_flywheel.environments.analysis.syntax import Definition, definitions, nodes
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.infra.sandbox.protocol import File

_CONTEXT_LINES = 2
_IMPORT_OR_BLANK = re.compile(rb"\s*($|import |from \S+ import )")
_SHORTEST_COPY = 30
"""A passage with fewer characters than this, white space aside, may recur by chance."""


def without_tests(start: Tree, gold: Tree, tests: Mapping[str, str], is_test: Callable[[str], bool] = is_test) -> Tree:
    """Cut the given tests out of the starting tree, if they are the same there as in gold.

    `tests` maps each test's id to the `path::name` where its function is written.
    """
    names_by_file = defaultdict(set)
    # An inherited test is written elsewhere than its id says, and a decorator can hide where, so both places count.
    for location in map(TestId, (*tests, *tests.values())):
        names_by_file[location.path].add(location.qualified_name)
    tree = dict(start)
    for path in filter(is_test, names_by_file.keys() & start.keys()):
        names = names_by_file[path]
        source, gold_source = content(start, path), content(gold, path)
        hidden = [function for function in definitions(source) if function.name in names]
        if source != gold_source:
            in_gold = {ast.dump(function.node) for function in definitions(gold_source) if function.name in names}
            hidden = [function for function in hidden if ast.dump(function.node) in in_gold]
        if hidden:
            tree[path] = File(without_functions(source, hidden), start[path].mode)
    return tree


def without_functions(source: bytes, functions: list[Definition]) -> bytes:
    """Remove functions from a module, and leave `pass` in a block that would otherwise be empty."""
    lines = source.splitlines(True)
    removed = {function.node.lineno for function in functions}
    emptied_blocks = {block[0] for block in _blocks(source) if removed.issuperset(block)}
    for function in sorted(functions, key=lambda function: function.lines.start, reverse=True):
        first = function.lines.start - 1
        # The gap and the comment above a test go with it, so that nothing marks where it stood.
        while first > 2 and lines[first - 1].lstrip().startswith(b"#"):
            first -= 1
        while first > 0 and not lines[first - 1].strip():
            first -= 1
        replacement = []
        if function.node.lineno in emptied_blocks:
            header = lines[function.node.lineno - 1]
            line_ending = header[len(header.rstrip(b"\r\n")) :]
            replacement = [header[: function.node.col_offset] + b"pass" + line_ending]
        lines[first : function.lines.stop - 1] = replacement
    return b"".join(lines)


@lru_cache(maxsize=256)
def _blocks(source: bytes) -> list[list[int]]:
    """List each indented block of a module, as the line numbers at which its statements start."""
    return [
        [statement.lineno for statement in block]
        for node in nodes(source)
        if not isinstance(node, ast.Module)
        for block in (getattr(node, "body", None), getattr(node, "orelse", None))
        if isinstance(block, list) and block
    ]


def find_copy_of_fix(start: Tree, gold: Tree, is_code: Callable[[str], bool] = is_source) -> str | None:
    """Return the path of a file in the starting tree, such as a vendored copy, that already holds part of the fix."""
    for changed in filter(is_code, changes_between(start, gold)):
        for passage in _new_passages(content(start, changed), content(gold, changed)):
            for path, file in start.items():
                # A file that gold also changes may be where the passage moved from.
                if gold.get(path) == file and passage in file.data.replace(b"\r", b""):
                    return path
    return None


def _new_passages(old_source: bytes, new_source: bytes) -> Iterator[bytes]:
    """Yield each changed passage with its context and without carriage returns, if it is long enough and is new."""
    lines = new_source.splitlines(True)
    for _, span in changed_line_ranges(old_source, new_source):
        if span and all(map(_IMPORT_OR_BLANK.match, lines[span.start - 1 : span.stop - 1])):
            continue  # Many modules begin with the same imports.
        first = max(span.start - 1 - _CONTEXT_LINES, 0)
        passage = b"".join(lines[first : span.stop - 1 + _CONTEXT_LINES]).replace(b"\r", b"")
        if len(b"".join(passage.split())) >= _SHORTEST_COPY and passage not in old_source.replace(b"\r", b""):
            yield passage
