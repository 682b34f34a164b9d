"""Editing tests so that they ask no more than the statement does. Pure."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeGuard

from swe_flywheel.environments.analysis.slicing import names_bound, names_used
from swe_flywheel.environments.analysis.syntax import Function, parse, spliced

_EXPECTING = re.compile(r"(assert_?)?(raises|warns)(_?regexp?)?|deprecated_call|catch_warnings", re.I)
_MESSAGE = re.compile(r"\b(str|repr|unicode)\(|\.(args|match|msg|\w*message|exconly)\b")
_QUIET_RECORDER = "__import__('pytest').WarningsRecorder(_ispytest=True)"


class Excess(NamedTuple):
    """A part of a test that asks for more."""

    node: ast.stmt | ast.expr
    relaxed: str
    required: str
    """What the statement would have to say for it to be fair."""


def wording_excesses(test: Function, is_asked: Callable[[str], bool]) -> Iterator[Excess]:
    """Patterns for an exception's or a warning's message, and assertions on its text."""
    caught = _caught(test, "raises|warns|catch_warnings")
    texts = {name for one in ast.walk(test) if _names_a_message(one, caught) for name in names_bound(one)}
    candidates: list[tuple[ast.stmt | ast.expr, str]] = []
    for node in ast.walk(test):
        if isinstance(node, ast.Call) and _EXPECTING.fullmatch(name := _callee(node)):
            patterns = [one.value for one in node.keywords if one.arg == "match"]
            candidates += [(one, "''") for one in (node.args[1:2] if "regex" in name.lower() else patterns)]
        elif _is_an_assertion(node):
            claim = getattr(node, "test", None)
            parts: Sequence[ast.stmt | ast.expr] = claim.values if isinstance(claim, ast.BoolOp) else [node]
            about = [part for part in parts if _is_about_a_message(part, caught, texts)]
            candidates += [(part, "pass" if part is node else "True") for part in about]
    for part, relaxed in candidates:
        wording = _strings(part) or [one for case in test.decorator_list for one in _strings(case) if " " in one]
        if unasked := [one for one in wording if not is_asked(one)]:
            yield Excess(part, relaxed, f"A message must match {', '.join(f'`{one}`' for one in unasked)}.")


def warning_excesses(test: Function) -> Iterator[Excess]:
    """Whatever requires that a warning is given."""
    categories = sorted({name for name in names_used(test) if name.endswith("Warning")}) or ["DeprecationWarning"]
    required = f"Where `{test.name}` expects it, the code must warn with `{'` or `'.join(categories)}`."
    warned = _caught(test, "warns|deprecated_call|catch_warnings") | {"recwarn"}
    for node in ast.walk(test):
        expected = node.context_expr if isinstance(node, ast.withitem) else None
        if isinstance(expected, ast.Call) and re.search("(?i)warns|deprecated_call", _callee(expected)):
            yield Excess(expected, _QUIET_RECORDER, required)
        elif _is_an_assertion(node) and names_used(node) & warned and re.search(r"\[|[1-9]", ast.unparse(node)):
            yield Excess(node, "pass", required)


def without_excesses(source: bytes, excesses: Collection[Excess]) -> bytes:
    inner = {part for one in excesses for part in ast.walk(one.node) if part is not one.node}
    return spliced(source, list({one.node: one.relaxed for one in excesses if one.node not in inner}.items()))


def importing_if_there(source: bytes, names: Collection[str]) -> bytes:
    """A file of tests that still loads when the source no longer has these names."""
    module, edits = parse(source), []
    for node in module.body if module else ():
        if isinstance(node, ast.ImportFrom) and any(one.name in names for one in node.names):
            single = [(one.name, ast.unparse(ast.ImportFrom(node.module, [one], node.level))) for one in node.names]
            lines = (f"try:\n    {text}\nexcept ImportError:\n    pass" if n in names else text for n, text in single)
            edits.append((node, "\n".join(lines)))
    return spliced(source, edits)


def _caught(test: Function, contexts: str) -> set[str]:
    """The variables that hold an exception or warnings."""
    names = {node.name for node in ast.walk(test) if isinstance(node, ast.ExceptHandler) and node.name}
    names = names if "raises" in contexts else set()
    for node in ast.walk(test):
        value = getattr(node, "context_expr", node.value if isinstance(node, ast.Assign) else None)
        if isinstance(value, ast.Call) and re.search(contexts, _callee(value), re.I):
            names |= names_bound(node)
    return names


def _names_a_message(node: ast.AST, caught: set[str]) -> bool:
    return isinstance(node, ast.Assign) and bool(names_used(node) & caught and _MESSAGE.search(ast.unparse(node)))


def _is_about_a_message(node: ast.AST, caught: set[str], texts: set[str]) -> bool:
    """And about nothing else, such as a code among the exception's arguments."""
    reads_it = (names_used(node) & caught and _MESSAGE.search(ast.unparse(node))) or names_used(node) & texts
    return bool(reads_it) and not any(isinstance(part, ast.Tuple) and len(part.elts) > 1 for part in ast.walk(node))


def _is_an_assertion(node: ast.AST) -> TypeGuard[ast.stmt]:
    call = node.value if isinstance(node, ast.Expr) else None
    return isinstance(node, ast.Assert) or (
        isinstance(call, ast.Call) and _callee(call).startswith(("assert", "match"))
    )


def _callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _strings(node: ast.AST) -> list[str]:
    tested = node.test if isinstance(node, ast.Assert) else node
    values = (part.value for part in ast.walk(tested) if isinstance(part, ast.Constant))
    return [value for value in values if isinstance(value, str) and value.strip()]
