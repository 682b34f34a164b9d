"""Finds a test's definition and quotes it in a statement, for symptoms that no recorded call shows."""

import ast
import copy
import re
import textwrap
from collections.abc import Iterator

from swe_flywheel.environments.analysis.syntax import Definition, Function, definitions, top_level_statements
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges

_MAX_LINES = 45
_MAX_LINE_LENGTH = 1000
_HELPER_DEPTH = 2
_SET_UP_METHODS = ("setUp", "setUpClass", "setup_method", "setup_class")
_SIDE_EFFECT_NAME = re.compile(
    r".*[wW]arn.*|deprecated_call|cap(log|sys|fd).*|assert(No)?Logs|assert_\w*(call|await).*|call(ed|_count|_args.*)"
    r"|std(out|err)|getvalue|read(_text|_bytes)?|exists|mock.*|patch|monkeypatch"
)
_TEST_NAME = re.compile(r"test(?!_?(data|cases))|Test|.*TestCase$")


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


def excerpt_of_test(start: Tree, gold: Tree, test: str) -> str:
    """Quote gold's version of a test and its new helpers, without the test's name, comments and docstring.

    A long test is cut down to what leads up to its newest lines. Return an empty text if the test is not found.
    """
    function = find_test_definition(gold, test)
    if function is None:
        return ""
    path = TestId(test).path
    old_function = find_test_definition(start, test)
    node = copy.copy(function.node)
    node.name = "reproduce"
    node.decorator_list = [_with_new_cases_only(decorator, old_function) for decorator in node.decorator_list]
    if ast.get_docstring(node) and len(node.body) > 1:
        node.body = node.body[1:]
    if len(function.lines) > _MAX_LINES:
        new_lines = {
            line for _, added in changed_line_ranges(content(start, path), content(gold, path)) for line in added
        }
        node.body = _leading_up_to(node.body, new_lines)
    helpers = _truncate(_new_helpers(start, gold, path, function).splitlines())
    return "\n\n".join(filter(None, [helpers, _truncate(_unparse_compactly(node).splitlines())]))


def added_passages(start: Tree, gold: Tree, path: str) -> str:
    """Quote what gold adds to a test file in any language, with the line above each passage and without comments."""
    lines = content(gold, path).decode(errors="replace").splitlines()
    quoted: list[str] = []
    for _, added in changed_line_ranges(content(start, path), content(gold, path)):
        if added:
            passage = "\n".join(lines[max(added.start - 2, 0) : added.stop - 1])
            quoted += [*textwrap.dedent(passage).splitlines(), "..."]
    code = [line for line in quoted[:-1] if line.strip() and not line.lstrip().startswith(("//", "# "))]
    return _truncate(code, 2 * _MAX_LINES)


def _leading_up_to(body: list[ast.stmt], new_lines: set[int]) -> list[ast.stmt]:
    """Cut a long body down to its new statements, and as many of the older ones before them as fit."""
    new = [node for node in body if not new_lines.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))]
    if not new:
        return body
    kept = [node for node in body if node.lineno <= new[-1].lineno and (node in new or not _is_assertion(node))]
    excess = sum(map(_line_count, kept)) - _MAX_LINES + 1
    # The oldest calls go first, and what defines a name last.
    for node in sorted((node for node in kept if node not in new), key=lambda node: not isinstance(node, ast.Expr)):
        if excess > 0:
            kept.remove(node)
            excess -= _line_count(node)
    return kept


def _is_assertion(statement: ast.stmt) -> bool:
    return ast.unparse(statement).startswith(("assert", "self.assert"))


def _with_new_cases_only(decorator: ast.expr, old_function: Definition | None) -> ast.expr:
    """Return a copy of a decorator. If it is a `parametrize` whose list grew, the copy has only the added cases."""
    decorator = copy.deepcopy(decorator)
    cases = decorator.args[1] if isinstance(decorator, ast.Call) and len(decorator.args) > 1 else None
    if old_function and isinstance(cases, ast.List | ast.Tuple):
        old_parts = {ast.dump(part) for old in old_function.node.decorator_list for part in ast.walk(old)}
        cases.elts = [case for case in cases.elts if ast.dump(case) not in old_parts] or cases.elts
    return decorator


def _new_helpers(start: Tree, gold: Tree, path: str, test: Definition) -> str:
    """Quote the fixtures, helpers and data that the test uses, if gold changes them. The checkout has the rest."""
    if start.get(path) == gold.get(path):
        return ""
    class_name = test.name.rpartition(".")[0]
    old_code = {ast.dump(node) for _, node in _named_statements(content(start, path), class_name)}
    statements = _named_statements(content(gold, path), class_name)
    helpers = [(name, node) for name, node in statements if not _TEST_NAME.match(name)]
    used = {*_SET_UP_METHODS, *_identifiers(test.node)}
    for _ in range(_HELPER_DEPTH):
        used |= {word for name, node in helpers if name in used for word in _identifiers(node)}
    shown = [node for name, node in helpers if name in used and ast.dump(node) not in old_code]
    return "\n\n".join(map(_unparse_compactly, shown))


def _named_statements(source: bytes, class_name: str) -> Iterator[tuple[str, ast.stmt]]:
    """Yield the functions, classes and variables that a module and one of its classes define, each with its name."""
    body = top_level_statements(source)
    classes = [node for node in body if isinstance(node, ast.ClassDef) and node.name == class_name]
    for node in (*body, *(member for owner in classes for member in owner.body)):
        if isinstance(node, Function | ast.ClassDef) and node.name != class_name:
            yield node.name, node
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            yield node.targets[0].id, node


def _identifiers(node: ast.AST) -> set[str]:
    """Return the names of all the variables, attributes, parameters and keywords within a node."""
    values = (getattr(part, field, None) for part in ast.walk(node) for field in ("id", "attr", "arg"))
    return {value for value in values if isinstance(value, str)}


def _line_count(statement: ast.stmt) -> int:
    return _unparse_compactly(statement).count("\n") + 1


def _unparse_compactly(node: ast.AST) -> str:
    """Return a node's code with no blank line, since those separate one helper from the next."""
    return "\n".join(filter(None, ast.unparse(node).splitlines()))


def _truncate(lines: list[str], limit: int = _MAX_LINES) -> str:
    """Join at most `limit` lines, each without its middle if it is very long."""
    half = _MAX_LINE_LENGTH // 2
    shown = [line if len(line) <= _MAX_LINE_LENGTH else f"{line[:half]} ... {line[-half:]}" for line in lines[:limit]]
    if len(lines) > limit:
        shown.append("...")
    return "\n".join(shown)
