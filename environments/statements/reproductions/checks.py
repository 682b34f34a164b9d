"""Finding the assertions in a test's body, and cutting the body down to one of them."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from swe_flywheel.environments.analysis.slicing import names_bound, names_bound_in, names_used
from swe_flywheel.environments.analysis.syntax import Function
from swe_flywheel.environments.guest.rules.assertions import callee_name, expected_event, is_assertion_name

_Block = ast.With | ast.AsyncWith | ast.For | ast.AsyncFor | ast.If | ast.Try
_WITH = ast.With | ast.AsyncWith
_MOST_ROWS = 12
_CHECKING_HELPER = re.compile(r"_?(check|validate|verify|expect)(_|[A-Z]|$)")


class Cut(Enum):
    """How much of what comes before an assertion is kept. A shorter script reads better, but less often works."""

    RELATED = auto()
    """As `NEEDED`, less the decorated functions that the rest never mentions, such as an application's other pages."""
    NEEDED = auto()
    """What makes or may change the values that the assertion uses."""
    ALL = auto()


def is_check(statement: ast.AST) -> bool:
    """Tell whether a statement asserts something: with `assert`, by a call, or as a block that expects an error."""
    if isinstance(statement, _WITH):
        return any(expected_event(callee_name(item.context_expr)) for item in statement.items)
    if isinstance(statement, ast.Expr):
        name = callee_name(statement.value)
        return is_assertion_name(name) or bool(_CHECKING_HELPER.match(name))
    return isinstance(statement, ast.Assert)


def checks_in(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a body's assertions in order, also from inside its blocks. A last statement that is none counts as one."""
    yield from _assertions(body)
    if body and not any(_assertions(body[-1:])):
        yield body[-1]


def _assertions(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if is_check(statement):
            yield statement
        elif isinstance(statement, _Block):
            yield from _assertions([*statement.body, *getattr(statement, "orelse", ())])


def single_passes(body: Sequence[ast.stmt], check: ast.stmt, old_code: str) -> Iterator[list[ast.stmt]]:
    """Yield the body once for each row, if the check is in a loop over a table, and otherwise once as it is.

    Rows that `old_code` lacks come first. A whole table would show most of what is graded.
    """
    index = next(index for index, statement in enumerate(body) if _holds([statement], check))
    before, holder = list(body[:index]), body[index]
    if isinstance(holder, ast.For) and _holds(holder.body, check) and (rows := _rows(holder.iter, before)):
        for row in sorted(rows, key=lambda row: ast.unparse(row) in old_code)[:_MOST_ROWS]:
            yield [*before, ast.Assign([holder.target], row, lineno=0), *holder.body]
    elif isinstance(holder, _WITH) and holder is not check:
        for inner in single_passes(holder.body, check, old_code):
            yield [*before, type(holder)(holder.items, inner, lineno=0)]
    else:
        yield list(body)


def _rows(table: ast.expr, before: Sequence[ast.stmt]) -> list[ast.expr]:
    """Return the items of a list that is written out in a loop's header, or assigned before it."""
    for statement in reversed(before):
        if isinstance(table, ast.Name) and isinstance(statement, ast.Assign) and table.id in names_bound(statement):
            table = statement.value
    return table.elts if isinstance(table, ast.List | ast.Tuple) else []


def cut_to(body: Sequence[ast.stmt], check: ast.stmt, cut: Cut, outer: Sequence[ast.stmt] = ()) -> list[ast.stmt]:
    """Return what leads up to one of a body's checks, and then the check, inside the blocks that hold it.

    `outer` are the statements that come before the body, if it is that of a block.
    """
    index = next(index for index, statement in enumerate(body) if _holds([statement], check))
    before, last = list(body[:index]), body[index]
    if last is not check:
        assert isinstance(last, _Block)
        last = copy.copy(last)
        if _holds(last.body, check):
            last.body = cut_to(last.body, check, cut, [*outer, *before])
            if isinstance(last, ast.If | ast.For | ast.AsyncFor):
                last.orelse = []
        elif not isinstance(last, _WITH):
            last.orelse = cut_to(last.orelse, check, cut, [*outer, *before])
    return [*(before if cut is Cut.ALL else _needed(before, last, cut, outer)), last]


def _holds(body: Sequence[ast.stmt], check: ast.stmt) -> bool:
    return any(node is check for statement in body for node in ast.walk(statement))


def _needed(before: list[ast.stmt], last: ast.stmt, cut: Cut, outer: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Choose the statements that bind a name that `last` needs, or that are run for their effect on what it uses."""
    earlier = [node for node in (*outer, *before) if not isinstance(node, ast.Import | ast.ImportFrom)]
    variables = names_bound_in(earlier)
    needed = set(names_used(last))
    mentioned = _words(last)
    kept: list[ast.stmt] = []
    for statement in filter(None, map(_without_assertions, reversed(before))):
        used, bound = names_used(statement), names_bound(statement)
        involved = _with_origins(needed, earlier)
        if bound & needed:
            is_kept = True
        elif isinstance(statement, Function | ast.ClassDef):
            is_related = cut is Cut.NEEDED or not _labels(statement).isdisjoint(mentioned)
            is_kept = is_related and any(names_used(node) & involved & variables for node in statement.decorator_list)
        elif isinstance(statement, ast.Import | ast.ImportFrom) or _only_assigns(statement):
            is_kept = False
        else:
            is_kept = bool(used & involved & variables) or not used & variables or _patches(statement)
        if is_kept:
            kept.insert(0, statement)
            if isinstance(statement, ast.Assign) and _only_assigns(statement):
                needed = (needed - bound) | names_used(statement.value)
            else:
                needed |= used
            mentioned |= _words(statement)
    return kept


def _with_origins(names: set[str], statements: Sequence[ast.stmt]) -> set[str]:
    """Add the variables that these were made from, since a change to an application may show in its client."""
    origins = set(names)
    for statement in reversed(statements):
        if names_bound(statement) & origins:
            origins |= names_used(statement)
    return origins


def _without_assertions(statement: ast.stmt) -> ast.stmt | None:
    """Drop an assertion, and those inside a block. One that binds a name, as `raises(...) as error` does, stays."""
    if is_check(statement) and not names_bound(statement):
        return None
    if isinstance(statement, _Block) and not is_check(statement):
        statement = copy.copy(statement)
        statement.body = list(filter(None, map(_without_assertions, statement.body)))
        return statement if statement.body else None
    return statement


def _only_assigns(statement: ast.stmt) -> bool:
    """Tell whether a statement gives values to plain variables, and to no attribute or item."""
    if not isinstance(statement, ast.Assign):
        return False
    parts = (part for target in statement.targets for part in ast.walk(target))
    return not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)


def _patches(statement: ast.stmt) -> bool:
    """Tell whether a statement changes something global through a mocking tool."""
    return any("patch" in name or "mock" in name for name in names_used(statement))


def _labels(definition: Function | ast.ClassDef) -> set[str]:
    """Return the words by which other code may refer to a decorated function: its name and its decorators' strings."""
    strings = (text for decorator in definition.decorator_list for text in _strings(decorator))
    return {definition.name, *(word for text in strings for word in re.findall(r"\w+|^/$", text))}


def _words(statement: ast.stmt) -> set[str]:
    return {word for text in _strings(statement) for word in re.findall(r"\w+|^/$", text)}


def _strings(node: ast.AST) -> Iterator[str]:
    return (part.value for part in ast.walk(node) if isinstance(part, ast.Constant) and isinstance(part.value, str))
