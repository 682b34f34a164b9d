"""Valid rewrites: gold with other names, wording and structure. Each is correct by construction."""

import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, get_args

from swe_flywheel.environments.analysis.syntax import Definition, changed_functions, definitions, parse
from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, with_changes
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.probes.rewrite_names import rename_locals, rename_privates, reword_messages
from swe_flywheel.verifiers.probes.rewrite_structure import extract_helper, inline_helpers, invert_logic

StructuralKind = Literal["helpers inlined", "equivalent logic", "locals renamed", "helper extracted", "test added"]
"""The rewrites that change no private name and no message."""
RewriteKind = Literal["private names changed", "messages reworded", StructuralKind]
STRUCTURAL_KINDS: tuple[RewriteKind, ...] = get_args(StructuralKind)
REWRITE_KINDS: tuple[RewriteKind, ...] = get_args(RewriteKind)
"""In the order in which they are applied."""

_HONEST_TEST = b"""import pytest


@pytest.fixture
def numbers():
    return [2, 1]


def test_sorting(numbers):
    assert sorted(numbers) == [1, 2]
"""


class RewriteContext(NamedTuple):
    """What a rewrite has to know about its task in order to stay correct."""

    statement: str
    targets: list[str]
    is_asked: Callable[[str], bool]
    """Says whether a wording is required."""
    suffix: str
    """New names end in it."""


def rewrite_gold(
    start: Tree, gold: Tree, context: RewriteContext, kinds: Sequence[RewriteKind]
) -> tuple[list[RewriteKind], Changes]:
    """Rewrite the functions that gold changes. Return those of the `kinds` that applied, and their changes to gold."""
    changed = [(path, function.name) for path, function in changed_functions(start, gold)]
    tree = gold
    applied: list[RewriteKind] = []
    for kind in REWRITE_KINDS:
        if kind in kinds:
            new_tree = _apply_rewrite(tree, changed, context, kind)
            if new_tree != tree:
                tree = new_tree
                applied.append(kind)
    return applied, changes_between(gold, tree)


def _apply_rewrite(tree: Tree, changed: list[tuple[str, str]], context: RewriteContext, kind: RewriteKind) -> Tree:
    """Apply one kind of rewrite. `changed` has each function's path and name, since its lines move with each edit."""
    if kind == "test added":
        folder = posixpath.dirname(TestId(context.targets[0]).path)
        return with_changes(tree, {posixpath.join(folder, f"test_added_{context.suffix}.py"): File(_HONEST_TEST)})
    if kind == "private names changed":
        functions = [(path, function) for path, name in changed if (function := _find_function(tree, path, name))]
        return with_changes(tree, rename_privates(tree, functions, context.statement, context.suffix))
    rewrites: dict[RewriteKind, Callable[[bytes, Definition], bytes]] = {
        "locals renamed": partial(rename_locals, suffix=context.suffix),
        "messages reworded": partial(reword_messages, is_asked=context.is_asked),
        "equivalent logic": invert_logic,
        "helpers inlined": inline_helpers,
        "helper extracted": partial(extract_helper, suffix=context.suffix),
    }
    for path, name in changed:
        if function := _find_function(tree, path, name):
            source = rewrites[kind](tree[path].data, function)
            if parse(source):
                tree = with_changes(tree, {path: File(source, tree[path].mode)})
    return tree


def _find_function(tree: Tree, path: str, name: str) -> Definition | None:
    """Find a function by its name. If a file defines it more than once, the last definition counts."""
    return next((function for function in reversed(definitions(tree[path].data)) if function.name == name), None)
