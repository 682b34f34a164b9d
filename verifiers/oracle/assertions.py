"""What a test's statements claim, as expressions to observe. The expected side of an equality is left behind."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from swe_flywheel.environments.analysis.slicing import names_bound, names_used
from swe_flywheel.environments.analysis.syntax import parse_code

_LOOPED = 3
_EQUALITY = re.compile(r"assert(List|Dict|Set|Tuple|MultiLine|Sequence|Almost)?Equals?|assertIs")
_UNITTEST = {
    "assertTrue": "{}",
    "assertFalse": "not ({})",
    "assertIsNone": "({}) is None",
    "assertIsNotNone": "({}) is not None",
    "assertIn": "({}) in ({})",
    "assertNotIn": "({}) not in ({})",
    "assertNotEqual": "({}) != ({})",
    "assertIsInstance": "isinstance({}, {})",
    "assertLess": "({}) < ({})",
    "assertGreater": "({}) > ({})",
}
_RAISES = re.compile(r"raises|assertRaises(Regexp?)?")
_WARNS = re.compile(r"warns|assertWarns(Regex)?|deprecated_call")
_CATCHING = "import warnings\nwith warnings.catch_warnings(record=True) as caught:\n    warnings.simplefilter('always')"


class Claim(NamedTuple):
    before: list[ast.stmt]
    value: ast.expr
    role: Literal["made", "asserted", "assertion"]


def claims(body: Sequence[ast.stmt], before: Sequence[ast.stmt] = ()) -> Iterator[Claim]:
    done = list(before)
    for statement in body:
        if (test := _asserted(statement)) is not None:
            yield _claim(done, test)
        elif isinstance(statement, ast.With) and (_expects(statement.items[0].context_expr) or _asserts(statement)):
            yield from _within(statement, done)
        elif isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call) and _expects(call):
            given = call.args[2:] if "Regex" in ast.unparse(call.func) else call.args[1:]
            if given and _expects(call) is _RAISES:
                yield Claim(list(done), ast.Call(given[0], given[1:], call.keywords), "asserted")
        elif isinstance(statement, ast.For) and _asserts(statement):
            for item in _items(statement.iter):
                yield from claims([ast.Assign([statement.target], item, lineno=0), *statement.body], done)
        elif (
            not _asserts(statement) and not isinstance(getattr(statement, "value", None), ast.Constant)
        ) or names_bound(statement):
            done.append(statement)
    if body and isinstance(last := body[-1], ast.Expr) and done and done[-1] is last:
        yield Claim(done[:-1], last.value, "made")


def _within(block: ast.With, before: list[ast.stmt]) -> Iterator[Claim]:
    *steps, last = block.body
    expected = _expects(block.items[0].context_expr)
    if (expected is _RAISES and isinstance(last, ast.Expr)) or (expected is _RAISES and _names_a_value(last)):
        yield Claim([*before, *steps], last.value, "asserted")  # type: ignore[attr-defined]
    elif expected is _RAISES:
        yield Claim([*before, *block.body], ast.Constant(None), "asserted")
    elif expected is _WARNS:
        importing, catching = parse_code(_CATCHING).body
        assert isinstance(catching, ast.With)
        catching.body += [one for one in block.body if not _asserts(one)]
        yield _claim([*before, importing, catching], _expression("caught"))
    elif "subTest" in ast.unparse(block.items[0]):
        yield from claims(block.body, before)
    else:
        for steps, value, role in claims(block.body):
            kept = ast.Assign([ast.Name("observed", ast.Store())], value, lineno=0)
            yield Claim([*before, ast.With(block.items, [*steps, kept], lineno=0)], _expression("observed"), role)


def _names_a_value(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)


def _claim(before: list[ast.stmt], test: ast.expr) -> Claim:
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.Is):
        sides = [side for side in (test.left, test.comparators[0]) if _is_computed(side, before)]
        # Where both sides are computed, as in a round trip, the test's own choice is most often the left.
        if len(sides) == 1 or (sides and isinstance(test.ops[0], ast.Eq)):
            return Claim(*_unnamed(before, sides[0]), "asserted")
    return Claim(list(before), ast.Call(ast.Name("bool", ast.Load()), [test], []), "assertion")


def _unnamed(before: list[ast.stmt], value: ast.expr) -> tuple[list[ast.stmt], ast.expr]:
    """`result = f(x)` and then `result` is just `f(x)`."""
    last = before[-1] if before else None
    if isinstance(last, ast.Assign) and ast.unparse(last.targets[0]) == getattr(value, "id", None):
        return before[:-1], last.value
    return list(before), value


def _is_computed(side: ast.expr, before: Sequence[ast.stmt]) -> bool:
    used = names_used(side)
    touching = (one for one in before if used & (names_used(one) | names_bound(one)))
    # A variable that holds a literal, and that nothing else touches, is the expected value.
    if isinstance(side, ast.Name):
        return any(isinstance(part, ast.Call) for one in touching for part in ast.walk(one))
    return "approx" not in ast.unparse(side) and bool(used) and not isinstance(side, ast.List | ast.Dict | ast.Set)


def _items(iterable: ast.expr) -> list[ast.expr]:
    if isinstance(iterable, ast.List | ast.Tuple):
        return [*iterable.elts[:_LOOPED], *iterable.elts[_LOOPED:][-_LOOPED:]]
    return [_expression(f"list({ast.unparse(iterable)})[{index}]") for index in (0, -1)]


def _expects(node: ast.expr) -> re.Pattern[str] | None:
    name = getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""
    return next((pattern for pattern in (_RAISES, _WARNS) if pattern.fullmatch(name)), None)


def _asserted(statement: ast.stmt) -> ast.expr | None:
    if isinstance(statement, ast.Assert):
        return statement.test
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
        template = "({}) == ({})" if _EQUALITY.fullmatch(call.func.attr) else _UNITTEST.get(call.func.attr)
        if template and len(call.args) >= template.count("{}") and not isinstance(call.args[0], ast.Starred):
            return _expression(template.format(*map(ast.unparse, call.args)))
    return None


def _asserts(statement: ast.stmt) -> bool:
    parts = list(ast.walk(statement))
    named = (part.attr for part in parts if isinstance(part, ast.Attribute))
    return any(isinstance(part, ast.Assert) for part in parts) or any(
        name.startswith("assert") or _RAISES.fullmatch(name) for name in named
    )


def _expression(source: str) -> ast.expr:
    (statement,) = parse_code(source).body
    assert isinstance(statement, ast.Expr)
    return statement.value
