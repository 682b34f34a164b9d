"""Finds a test's definition, and tells what a commit did to it."""

import ast
import re

from swe_flywheel.environments.analysis.syntax import Definition, definitions
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges

_SIDE_EFFECT_NAME = re.compile(
    r".*[wW]arn.*|deprecated_call|cap(log|sys|fd).*|assert(No)?Logs|assert_\w*(call|await).*|call(ed|_count|_args.*)"
    r"|std(out|err)|getvalue|read(_text|_bytes)?|exists|mock.*|patch|monkeypatch"
)


def find_test_definition(tree: Tree, test: str) -> Definition | None:
    """Return the function that a test's id names, or None if its file does not define it."""
    test_id = TestId(test)
    functions = definitions(content(tree, test_id.path))
    name = TestId.of("", test_id.in_file).qualified_name  # Without the path, which may hold a bracket.
    return next((function for function in functions if function.name == name), None)


def is_new_or_changed_test(start: Tree, gold: Tree, test: str) -> bool:
    """Tell whether gold adds this test or changes its code."""
    old, new = find_test_definition(start, test), find_test_definition(gold, test)
    try:
        return new is not None and (old is None or ast.dump(old.node) != ast.dump(new.node))
    except RecursionError:
        return True


def checks_side_effects(tree: Tree, test: str) -> bool:
    """Tell whether the test watches warnings, logs, output, files or mocks, which a call's result does not convey."""
    function = find_test_definition(tree, test)
    return function is not None and any(map(_SIDE_EFFECT_NAME.fullmatch, _identifiers(function.node)))


def added_lines(start: Tree, gold: Tree, path: str) -> list[str]:
    """List the lines that gold adds to a file in any language, without their indentation."""
    lines = content(gold, path).decode(errors="replace").splitlines()
    spans = changed_line_ranges(content(start, path), content(gold, path))
    return [line.strip() for _, added in spans for line in lines[added.start - 1 : added.stop - 1]]


def source_of(tree: Tree, path: str, numbers: range) -> str:
    """Quote these lines of a file, counted from 1."""
    return b"".join(content(tree, path).splitlines(True)[numbers.start - 1 : numbers.stop - 1]).decode(errors="replace")


def _identifiers(node: ast.AST) -> set[str]:
    """Return the names of all the variables, attributes, parameters and keywords within a node."""
    values = (getattr(part, field, None) for part in ast.walk(node) for field in ("id", "attr", "arg"))
    return {value for value in values if isinstance(value, str)}
