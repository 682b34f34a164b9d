"""Editing the source of tests so that they ask no more than the statement does. Nothing is run."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeGuard

from swe_flywheel.environments.analysis.slicing import names_bound, names_used
from swe_flywheel.environments.analysis.syntax import Function, parse, replace_nodes
from swe_flywheel.environments.guest.rules.assertions import callee_name, message_patterns

# These are searched for within a function's name, so they also match a project's own helpers.
_CATCHES_ERRORS_OR_WARNINGS = re.compile("raises|warns|catch_warnings", re.IGNORECASE)
_CATCHES_WARNINGS = re.compile("warns|deprecated_call|catch_warnings", re.IGNORECASE)
_REQUIRES_A_WARNING = re.compile("warns|deprecated_call", re.IGNORECASE)

_READS_A_MESSAGE = re.compile(r"\b(str|repr|unicode)\(|\.(args|match|msg|\w*message|exconly)\b")
_INDEXES_OR_COUNTS = re.compile(r"\[|[1-9]")
_QUIET_RECORDER = "__import__('pytest').WarningsRecorder(_ispytest=True)"
"""Records warnings as `pytest.warns` does, and requires none."""


class Overreach(NamedTuple):
    """A part of a test that asks for more than the statement does."""

    node: ast.stmt | ast.expr
    replacement: str
    """Source code that asks for nothing in its place."""
    requirement: str
    """What the statement would have to say for it to be fair."""


def wording_overreaches(test: Function, is_asked: Callable[[str], bool]) -> Iterator[Overreach]:
    """Yield the test's patterns for, and assertions on, a message of an exception or warning that is not asked for."""
    for node, replacement in _message_checks(test):
        wordings = _strings_in(node)
        if not wordings:  # The text may come from the test's parameters.
            wordings = [text for decorator in test.decorator_list for text in _strings_in(decorator) if " " in text]
        if unasked := [f"`{text}`" for text in wordings if not is_asked(text)]:
            yield Overreach(node, replacement, f"A message must match {', '.join(unasked)}.")


def warning_overreaches(test: Function) -> Iterator[Overreach]:
    """Yield the parts of a test that require a warning to be given."""
    categories = sorted(name for name in names_used(test) if name.endswith("Warning")) or ["DeprecationWarning"]
    requirement = f"Where `{test.name}` expects it, the code must warn with `{'` or `'.join(categories)}`."
    recorded = _variables_assigned_from(test, _CATCHES_WARNINGS) | {"recwarn"}
    for node in ast.walk(test):
        if isinstance(node, ast.withitem) and _REQUIRES_A_WARNING.search(callee_name(node.context_expr)):
            yield Overreach(node.context_expr, _QUIET_RECORDER, requirement)
        elif _is_an_assertion(node) and names_used(node) & recorded and _INDEXES_OR_COUNTS.search(ast.unparse(node)):
            yield Overreach(node, "pass", requirement)


def apply_relaxations(source: bytes, overreaches: Collection[Overreach]) -> bytes:
    """Replace each overreach in a file's source. One that lies within another goes with the outer one."""
    nested = {part for outer in overreaches for part in ast.walk(outer.node) if part is not outer.node}
    edits = {overreach.node: overreach.replacement for overreach in overreaches if overreach.node not in nested}
    return replace_nodes(source, list(edits.items()))


def ignoring_failure(source: bytes, statement: ast.stmt) -> str:
    """Write a statement so that it still runs, since the rest of its test may need that, but cannot fail.

    A helper's call is left out altogether, because a helper can record a failure without raising it.
    """
    indent = source.splitlines()[statement.lineno - 1][: statement.col_offset]
    if indent.strip() or (isinstance(statement, ast.Expr) and not _is_an_assertion(statement)):
        return "pass"
    handler = ast.ExceptHandler(ast.Name("BaseException", ast.Load()), None, [ast.Pass()])
    return ast.unparse(ast.Try([statement], [handler], [], [])).replace("\n", f"\n{indent.decode()}")


def make_imports_optional(source: bytes, names: Collection[str]) -> bytes:
    """Edit a file of tests so that it still loads when the code no longer has these names."""
    module = parse(source)
    edits = []
    for node in module.body if module else ():
        if isinstance(node, ast.ImportFrom) and any(alias.name in names for alias in node.names):
            lines = []
            for alias in node.names:
                line = ast.unparse(ast.ImportFrom(node.module, [alias], node.level))
                lines.append(f"try:\n    {line}\nexcept ImportError:\n    pass" if alias.name in names else line)
            edits.append((node, "\n".join(lines)))
    return replace_nodes(source, edits)


def _message_checks(test: Function) -> Iterator[tuple[ast.stmt | ast.expr, str]]:
    """Yield each part of a test that checks the text of a message, with source code that would accept any text."""
    caught = _variables_assigned_from(test, _CATCHES_ERRORS_OR_WARNINGS)
    caught |= {node.name for node in ast.walk(test) if isinstance(node, ast.ExceptHandler) and node.name}
    assignments = (node for node in ast.walk(test) if isinstance(node, ast.Assign) and _reads_message(node, caught))
    message_variables = {name for assignment in assignments for name in names_bound(assignment)}
    for node in ast.walk(test):
        if isinstance(node, ast.Call):
            yield from ((pattern, "''") for pattern in message_patterns(node))
        elif _is_an_assertion(node):
            claim = node.test if isinstance(node, ast.Assert) else None
            parts: Sequence[ast.stmt | ast.expr] = claim.values if isinstance(claim, ast.BoolOp) else [node]
            for part in parts:
                if _is_only_about_a_message(part, caught, message_variables):
                    yield part, "pass" if part is node else "True"


def _variables_assigned_from(test: Function, callee: re.Pattern[str]) -> set[str]:
    """Return the variables that a `with` or an assignment binds to a call whose name matches `callee`."""
    names: set[str] = set()
    for node in ast.walk(test):
        if isinstance(node, ast.withitem | ast.Assign):
            value = node.context_expr if isinstance(node, ast.withitem) else node.value
            if callee.search(callee_name(value)):
                names |= names_bound(node)
    return names


def _reads_message(node: ast.AST, caught: set[str]) -> bool:
    """Say whether the code takes the text out of one of the `caught` exceptions or warnings."""
    return bool(names_used(node) & caught and _READS_A_MESSAGE.search(ast.unparse(node)))


def _is_only_about_a_message(node: ast.AST, caught: set[str], message_variables: set[str]) -> bool:
    """Say whether a claim concerns a message and nothing else, such as a code among the exception's arguments."""
    uses_message = _reads_message(node, caught) or bool(names_used(node) & message_variables)
    return uses_message and not any(isinstance(part, ast.Tuple) and len(part.elts) > 1 for part in ast.walk(node))


def _is_an_assertion(node: ast.AST) -> TypeGuard[ast.stmt]:
    if isinstance(node, ast.Expr):
        return callee_name(node.value).startswith(("assert", "match"))
    return isinstance(node, ast.Assert)


def _strings_in(node: ast.AST) -> list[str]:
    """List the string constants in a node that are not blank. An `assert` statement's own message is left out."""
    tested = node.test if isinstance(node, ast.Assert) else node
    values = (part.value for part in ast.walk(tested) if isinstance(part, ast.Constant))
    return [value for value in values if isinstance(value, str) and value.strip()]
