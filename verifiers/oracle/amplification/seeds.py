"""Turning a test function into scripts: one for each of its cases, and for each independent part of a long test."""

import ast
import copy
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from swe_flywheel.environments.analysis.parameters import cases_of, inlined_parameters, rows_of, with_assigned_case
from swe_flywheel.environments.analysis.slicing import ModuleBindings, names_bound, names_bound_in, names_used
from swe_flywheel.environments.analysis.syntax import Function, is_bare_constant, parse_code, split_docstring
from swe_flywheel.environments.guest.rules.assertions import callee_name
from swe_flywheel.environments.observing.assertions import AssertionRemover, Claim, computed_names
from swe_flywheel.environments.observing.scripts import script_header

_MOST_CHECKS_TOGETHER = 5
_MOST_ROWS = 60
_LONGEST_SCRIPT = 6000


@dataclass(frozen=True, eq=False)
class Seed:
    """One case of a test, as a script."""

    script: str
    claims: Mapping[int, Claim] = field(repr=False)
    """By line, what the assertion that stood there required."""
    is_target: bool


def seeds_of(
    test: str,
    function: Function,
    module: ModuleBindings,
    helpers: Collection[str],
    is_target: bool,
    clues: Mapping[str, float],
    limit: int,
) -> list[Seed]:
    """Make up to `limit` scripts of a test. If there are more, take those with the weightiest `clues`."""
    inlined = copy.copy(function)
    inlined.decorator_list = list(inlined_parameters(function))
    body = split_docstring(function)[1]
    parts = [
        with_assigned_case(part, case) for part in _parts_of(body, module) for case in cases_of(inlined, (), module)
    ]
    if len(parts) > limit:
        words = {statement: set(re.findall(r"\w+", ast.unparse(statement))) for part in parts for statement in part}
        parts.sort(  # Unlike `sum`, `fsum` gives the same for any order of a set.
            key=lambda part: -math.fsum(clues.get(word, 0) for word in set[str]().union(*map(words.__getitem__, part)))
        )
    seeds = (seed_from(test, function, part, helpers, is_target) for part in parts[:limit])
    return list({seed.script: seed for seed in seeds if seed}.values())


def _parts_of(body: list[ast.stmt], module: ModuleBindings) -> list[list[ast.stmt]]:
    """Split a test at its checks if it has many, or loops over a table. Each part has the statements that it needs."""
    rows = {statement: _unrolled(statement, body[:index], module) for index, statement in enumerate(body)}
    if sum(map(_is_check, body)) <= _MOST_CHECKS_TOGETHER and not any(rows.values()):
        return [body]
    parts = []
    for first, last in _runs_of_checks(body, rows):
        for ending in rows[body[first]] or [body[first:last]]:
            parts.append([*_needed_by(ending, body[:first]), *ending])
    return parts


def _runs_of_checks(body: list[ast.stmt], rows: Mapping[ast.stmt, Sequence[object]]) -> Iterator[tuple[int, int]]:
    """Group neighbouring checks that only look at what was computed. One that brings its own input stands alone."""
    index = 0
    while index < len(body):
        first, index = index, index + 1
        if _is_check(body[first]):
            while index < len(body) and not rows[body[first]] and _only_looks(body[index]):
                index += 1
            yield first, index


def _is_check(statement: ast.stmt) -> bool:
    """Say whether a statement asserts, or is a bare call of a helper, which is taken to."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        callee = statement.value.func
        if isinstance(callee, ast.Name) or (isinstance(callee, ast.Attribute) and ast.unparse(callee.value) == "self"):
            return True
    if isinstance(statement, Function | ast.ClassDef):
        return False
    return any(
        isinstance(node, ast.Assert) or re.match(r"assert|raises|warns", callee_name(node))
        for node in ast.walk(statement)
    )


def _only_looks(statement: ast.stmt) -> bool:
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
    is_assertion = isinstance(statement, ast.Assert) or (
        isinstance(statement, ast.Expr) and callee_name(statement.value).startswith("assert")
    )
    return is_assertion and not any(
        call.args and not re.match(r"assert|len|isinstance", callee_name(call)) for call in calls
    )


def _needed_by(ending: Sequence[ast.stmt], before: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Return the earlier statements that make or may change what `ending` uses."""
    needed = {name for statement in ending for name in names_used(statement)}
    variables = names_bound_in(before)
    kept: list[ast.stmt] = []
    for statement in reversed(before):
        bound, used = names_bound(statement), names_used(statement)
        is_plain_binding = bool(bound) and isinstance(statement, ast.Assign | ast.Import | ast.ImportFrom)
        has_effects = not (is_plain_binding or _is_check(statement))
        if bound & needed or (has_effects and (used & needed & variables or not used & variables)):
            kept.insert(0, statement)
            needed = (needed - bound if is_plain_binding else needed) | (
                used - bound if _only_binds(statement) else used
            )
    return kept


def _only_binds(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and names_bound(statement).isdisjoint(names_used(statement.value))


def _unrolled(statement: ast.stmt, before: Sequence[ast.stmt], module: ModuleBindings) -> list[list[ast.stmt]]:
    """Write out each turn of a loop that checks the rows of a table. Empty for any other statement."""
    if not (isinstance(statement, ast.For) and _is_check(statement)):
        return []
    if any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(statement)):
        return []
    table, by_items = statement.iter, False
    if isinstance(table, ast.Call) and isinstance(table.func, ast.Attribute) and table.func.attr == "items":
        table, by_items = table.func.value, True
    if isinstance(table, ast.Name):
        assigned = [other for other in before if table.id in names_bound(other)]
        found = assigned[-1] if assigned else (module.find(table.id) or (None, None))[1]
        table = found.value if isinstance(found, ast.Assign) else table
    rows: list[ast.expr] = []
    if by_items and isinstance(table, ast.Dict):
        rows = [ast.Tuple([key, value], ast.Load()) for key, value in zip(table.keys, table.values, strict=True) if key]
    elif not by_items and isinstance(table, ast.List | ast.Tuple | ast.Set):
        rows = rows_of(table, module)
    return [[*_assignments(statement.target, row), *statement.body] for row in rows[:_MOST_ROWS]]


def _assignments(target: ast.expr, value: ast.expr) -> list[ast.stmt]:
    """Assign a row to a loop's variables one by one, so that the expected ones can be left out."""
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple | ast.List):
        has_star = any(isinstance(part, ast.Starred) for part in (*target.elts, *value.elts))
        if len(target.elts) == len(value.elts) and not has_star:
            return [line for pair in zip(target.elts, value.elts, strict=True) for line in _assignments(*pair)]
    return [ast.Assign([target], value, lineno=0)]


def seed_from(
    test: str, function: Function, statements: list[ast.stmt], helpers: Collection[str], is_target: bool
) -> Seed | None:
    """Take the assertions' expected sides out of the statements, and whatever only those used."""
    text = "\n".join(map(ast.unparse, statements))
    if "hypothesis.find(" in text:  # As `cases_of` writes a strategy's value.
        text = f"import hypothesis\n{text}"
    if len(text) > 4 * _LONGEST_SCRIPT:
        return None
    holder = copy.copy(function)
    holder.body = parse_code(text).body
    read_before = _names_read(holder.body)
    remover = AssertionRemover(computed_names(holder, is_helper=False), helpers)
    module = remover.visit(ast.Module(holder.body, []))
    while unused := [node for node in _statements(module) if _only_fed_assertions(node, module, read_before)]:
        _remove(module, unused)
    _remove(module, [node for node in _statements(module) if is_bare_constant(node)])
    script = f"{script_header(test)}\n{ast.unparse(ast.fix_missing_locations(module))}"
    if len(script) > _LONGEST_SCRIPT:
        return None
    pairs = zip(_statements(module), _statements(parse_code(script)), strict=False)
    return Seed(script, {new.lineno: remover.claims[old] for old, new in pairs if old in remover.claims}, is_target)


def _statements(module: ast.Module) -> list[ast.stmt]:
    return [node for node in ast.walk(module) if isinstance(node, ast.stmt)]


def _names_read(statements: Sequence[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _only_fed_assertions(statement: ast.stmt, module: ast.Module, read_before: Collection[str]) -> bool:
    match statement:
        case ast.Assign([ast.Name(name)]) if name in read_before:
            return name not in _names_read(module.body)
    return False


def _remove(module: ast.Module, statements: Collection[ast.stmt]) -> None:
    for node in ast.walk(module):
        for name in ("body", "orelse", "finalbody"):
            block = getattr(node, name, None)
            if block and isinstance(block, list):
                block[:] = [statement for statement in block if statement not in statements] or [ast.Pass()]
