"""Keeping the fix and the hidden tests out of the tree that an agent gets."""

import ast
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache

from swe_flywheel.environments.analysis.syntax import Definition, definitions, nodes
from swe_flywheel.environments.files.trees import Tree, changes_between, content
from swe_flywheel.environments.patches.unified_diff import hunks
from swe_flywheel.environments.roles import path_kinds as layout
from swe_flywheel.infra.sandbox.protocol import File

_CONTEXT_LINES = 2
_SHORTEST_COPY = 30


def without_tests(
    start: Tree, gold: Tree, tests: Mapping[str, str], is_test: Callable[[str], bool] = layout.is_test
) -> Tree:
    """The starting tree less those tests that it shares with gold. Each id maps to where it is written."""
    names = defaultdict(set)
    # An inherited test is written elsewhere than its id says, and a decorator can hide where.
    for path, _, name in (place.partition("::") for place in (*tests, *tests.values())):
        names[path].add(name.partition("[")[0].replace("::", "."))
    tree = dict(start)
    for path in filter(is_test, names.keys() & start.keys()):
        source = content(start, path)
        doomed = [found for found in definitions(source) if found.name in names[path]]
        if source != content(gold, path):
            hidden = {ast.dump(found.node) for found in definitions(content(gold, path)) if found.name in names[path]}
            doomed = [found for found in doomed if ast.dump(found.node) in hidden]
        if doomed:
            tree[path] = File(_without(source, doomed), start[path].mode)
    return tree


def _without(source: bytes, doomed: list[Definition]) -> bytes:
    lines, gone = source.splitlines(True), {found.node.lineno for found in doomed}
    emptied = {block[0] for block in _blocks(source) if gone.issuperset(block)}
    for found in sorted(doomed, key=lambda one: one.lines.start, reverse=True):
        first, header = found.lines.start - 1, lines[found.node.lineno - 1]
        # The gap and the comment above a test go with it, so that nothing marks where it stood.
        while first and lines[first - 1].lstrip().startswith(b"#") and first > 2:
            first -= 1
        while first and not lines[first - 1].strip():
            first -= 1
        filler = header[: found.node.col_offset] + b"pass" + header[len(header.rstrip(b"\r\n")) :]
        lines[first : found.lines.stop - 1] = [filler] if found.node.lineno in emptied else []
    return b"".join(lines)


@lru_cache(maxsize=256)
def _blocks(source: bytes) -> list[list[int]]:
    """The first line of each statement, for each indented block."""
    return [
        [statement.lineno for statement in block]
        for node in nodes(source)
        if not isinstance(node, ast.Module)
        for block in (getattr(node, "body", None), getattr(node, "orelse", None))
        if isinstance(block, list) and block
    ]


def copy_of_fix(start: Tree, gold: Tree, is_code: Callable[[str], bool] = layout.is_source) -> str | None:
    """A file of the starting tree, such as a vendored copy, that holds a changed passage as gold has it."""
    for path in filter(is_code, changes_between(start, gold)):
        lines = content(gold, path).splitlines(True)
        for _, new in hunks(content(start, path), content(gold, path)):
            passage = b"".join(lines[max(new.start - 1 - _CONTEXT_LINES, 0) : new.stop - 1 + _CONTEXT_LINES])
            passage = passage.replace(b"\r", b"")
            if len(b"".join(passage.split())) < _SHORTEST_COPY or passage in content(start, path).replace(b"\r", b""):
                continue
            for other, file in start.items():
                # A file that gold also changes may be where the passage moved from.
                if gold.get(other) == file and passage in file.data.replace(b"\r", b""):
                    return other
    return None
