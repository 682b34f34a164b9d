"""Turning a test's assertions into expressions to observe. The expected side of an equality is left behind."""

import ast
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from swe_flywheel.environments.analysis.slicing import names_bound, names_used
from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.guest.rules.assertions import callee_name, claim_of, expected_event, is_assertion_name

_ITEMS_FROM_EACH_END = 3
_RECORD_WARNINGS = (
    "import warnings\nwith warnings.catch_warnings(record=True) as caught:\n    warnings.simplefilter('always')"
)


class Claim(NamedTuple):
    """An expression whose result a test depends on, and the statements that run before it."""

    before: list[ast.stmt]
    value: ast.expr
    role: Literal["made", "asserted", "assertion"]
    """As in `RecordedCall`: a call that is only made, the computed side of an assertion, or a whole assertion."""


def claims_in(body: Sequence[ast.stmt], before: Sequence[ast.stmt] = ()) -> Iterator[Claim]:
    """Yield a claim for each assertion in `body`, and for a last expression that nothing checks. Loops are unrolled."""
    steps = list(before)
    for statement in body:
        node = statement.value if isinstance(statement, ast.Expr) else statement
        event = expected_event(callee_name(node))
        if (condition := claim_of(node, allow_loose=True)) is not None:
            yield _claim_from_condition(steps, condition)
        elif isinstance(statement, ast.With) and (_expected_kind(statement) or _has_assertion(statement)):
            yield from _claims_in_with(statement, steps)
        elif event and isinstance(node, ast.Call):  # Such as `assertRaises(Error, function, argument)`.
            callable_and_arguments = node.args[2:] if event.takes_pattern else node.args[1:]
            if callable_and_arguments and event.kind == "exception":
                function, *arguments = callable_and_arguments
                yield Claim(list(steps), ast.Call(function, arguments, node.keywords), "asserted")
        elif isinstance(statement, ast.For) and _has_assertion(statement):
            for item in _sample_items(statement.iter):
                yield from claims_in([ast.Assign([statement.target], item, lineno=0), *statement.body], steps)
        elif _is_a_step(statement):
            steps.append(statement)
    last = body[-1] if body else None
    if isinstance(last, ast.Expr) and steps and steps[-1] is last:
        yield Claim(steps[:-1], last.value, "made")


def _is_a_step(statement: ast.stmt) -> bool:
    """Say whether later claims may need a statement: it binds a name, or is neither an assertion nor a docstring."""
    is_constant = isinstance(getattr(statement, "value", None), ast.Constant)
    return bool(names_bound(statement)) or not (is_constant or _has_assertion(statement))


def _claims_in_with(block: ast.With, before: list[ast.stmt]) -> Iterator[Claim]:
    """Yield the claims of a `with` block: the code that must raise, the warnings that it gives, or its assertions."""
    kind = _expected_kind(block)
    if kind == "exception":
        *steps, last = block.body
        if isinstance(last, ast.Expr) or (isinstance(last, ast.Assign) and isinstance(last.targets[0], ast.Name)):
            yield Claim([*before, *steps], last.value, "asserted")
        else:
            yield Claim([*before, *block.body], ast.Constant(None), "asserted")
    elif kind == "warning":
        importing, recording = parse_code(_RECORD_WARNINGS).body
        assert isinstance(recording, ast.With)
        recording.body += [statement for statement in block.body if not _has_assertion(statement)]
        yield _claim_from_condition([*before, importing, recording], _parse_expression("caught"))
    elif "subTest" in ast.unparse(block.items[0]):
        yield from claims_in(block.body, before)
    else:
        for steps, value, role in claims_in(block.body):
            saving = ast.Assign([ast.Name("observed", ast.Store())], value, lineno=0)
            rebuilt = ast.With(block.items, [*steps, saving], lineno=0)
            yield Claim([*before, rebuilt], _parse_expression("observed"), role)


def _expected_kind(block: ast.With) -> Literal["exception", "warning"] | None:
    """Say what a `with` block expects its body to cause, if it is one such as `with pytest.raises(...)`."""
    event = expected_event(callee_name(block.items[0].context_expr))
    return event.kind if event else None


def _claim_from_condition(before: list[ast.stmt], condition: ast.expr) -> Claim:
    """Claim the computed side of an equality or identity, or else the truth of the whole condition."""
    if isinstance(condition, ast.Compare) and len(condition.ops) == 1 and isinstance(condition.ops[0], ast.Eq | ast.Is):
        computed = [side for side in (condition.left, condition.comparators[0]) if _is_computed(side, before)]
        # Where both sides are computed, as in a round trip, the test's own choice is most often the left.
        if len(computed) == 1 or (computed and isinstance(condition.ops[0], ast.Eq)):
            return Claim(*_inline_last_assignment(before, computed[0]), "asserted")
    return Claim(list(before), ast.Call(ast.Name("bool", ast.Load()), [condition], []), "assertion")


def _inline_last_assignment(before: list[ast.stmt], value: ast.expr) -> tuple[list[ast.stmt], ast.expr]:
    """Turn `result = f(x)` followed by `result` into just `f(x)`."""
    last = before[-1] if before else None
    if isinstance(last, ast.Assign) and isinstance(value, ast.Name) and ast.unparse(last.targets[0]) == value.id:
        return before[:-1], last.value
    return list(before), value


def _is_computed(side: ast.expr, before: Sequence[ast.stmt]) -> bool:
    """Say whether one side of a comparison comes from the code under test, and is not the expected value."""
    used = names_used(side)
    if isinstance(side, ast.Name):
        # A variable that holds a literal, and that no call touches, is the expected value.
        touching = (step for step in before if used & (names_used(step) | names_bound(step)))
        return any(isinstance(part, ast.Call) for step in touching for part in ast.walk(step))
    return "approx" not in ast.unparse(side) and bool(used) and not isinstance(side, ast.List | ast.Dict | ast.Set)


def _sample_items(iterable: ast.expr) -> list[ast.expr]:
    """Return expressions for the first and last few items of a literal sequence, or the first and last of another."""
    if isinstance(iterable, ast.List | ast.Tuple):
        first, rest = iterable.elts[:_ITEMS_FROM_EACH_END], iterable.elts[_ITEMS_FROM_EACH_END:]
        return [*first, *rest[-_ITEMS_FROM_EACH_END:]]
    return [_parse_expression(f"list({ast.unparse(iterable)})[{index}]") for index in (0, -1)]


def _has_assertion(statement: ast.stmt) -> bool:
    return any(
        isinstance(part, ast.Assert) or (isinstance(part, ast.Attribute) and is_assertion_name(part.attr))
        for part in ast.walk(statement)
    )


def _parse_expression(source: str) -> ast.expr:
    (statement,) = parse_code(source).body
    assert isinstance(statement, ast.Expr)
    return statement.value
