"""What the assertions of unittest and pytest mean, for all code that reads a test's source."""

from __future__ import annotations

import ast
import copy
import re
from typing import Literal, NamedTuple


class Relation(NamedTuple):
    """What an assertion method claims about its first arguments."""

    expression: str
    """The claim as Python, in which `first` and `second` stand for the arguments."""
    operands: int
    loose: bool = False
    """The method also accepts values for which the expression is false, such as floats that are nearly equal."""


_EQUAL = Relation("first == second", 2)
_NEARLY_EQUAL = Relation("first == second", 2, loose=True)

RELATIONS = {
    "assertEqual": _EQUAL,
    "assertEquals": _EQUAL,
    "assertDictEqual": _EQUAL,
    "assertListEqual": _EQUAL,
    "assertMultiLineEqual": _EQUAL,
    "assertSetEqual": _EQUAL,
    "assertTupleEqual": _EQUAL,
    # Identity does not survive being copied into a snippet, so only the equality that it implies is kept.
    "assertIs": _EQUAL,
    "assertAlmostEqual": _NEARLY_EQUAL,
    "assertAlmostEquals": _NEARLY_EQUAL,
    "assertSequenceEqual": _NEARLY_EQUAL,
    "assertNotEqual": Relation("first != second", 2),
    "assertTrue": Relation("first", 1),
    "assertFalse": Relation("not first", 1),
    "assertIsNone": Relation("first is None", 1),
    "assertIsNotNone": Relation("first is not None", 1),
    "assertIn": Relation("first in second", 2),
    "assertNotIn": Relation("first not in second", 2),
    "assertIsInstance": Relation("isinstance(first, second)", 2),
    "assertLess": Relation("first < second", 2),
    "assertGreater": Relation("first > second", 2),
}
"""The methods of `unittest.TestCase` that `claim_of` translates. Calls of the others are treated as opaque."""

_RAISES_OR_WARNS = re.compile(r"(assert_?)?(?P<verb>raises|warns)(?P<pattern>_?regexp?)?", re.IGNORECASE)


class ExpectedEvent(NamedTuple):
    """What a function such as `pytest.raises` or `assertWarnsRegex` expects of the code that it runs."""

    kind: Literal["exception", "warning"]
    takes_pattern: bool
    """Its second positional argument is a pattern for the message. pytest takes that as `match=` instead."""


# Parsed once, since `ast.parse` is not safe in threads on CPython 3.11.
_TEMPLATES = {name: ast.parse(relation.expression, mode="eval") for name, relation in RELATIONS.items()}


def callee_name(node: ast.AST) -> str:
    """Return the last name of the function that `node` calls: `raises` for `pytest.raises(...)`. Empty if none."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id
    return ""


def expected_event(name: str) -> ExpectedEvent | None:
    """Return what a function of this name expects to be raised or warned, or None if it is no such function.

    It knows the spellings of pytest (`raises`), unittest (`assertRaises`) and NumPy (`assert_raises`).
    """
    if name == "deprecated_call":
        return ExpectedEvent("warning", takes_pattern=False)
    match = _RAISES_OR_WARNS.fullmatch(name)
    if not match:
        return None
    takes_pattern = bool(match["pattern"])
    return ExpectedEvent("exception" if match["verb"].lower() == "raises" else "warning", takes_pattern)


def is_assertion_name(name: str) -> bool:
    """Return whether a function of this name checks something, as `assertIn`, `assert_called` and `raises` do."""
    return name.startswith("assert") or expected_event(name) is not None


def message_patterns(call: ast.Call) -> list[ast.expr]:
    """Return the arguments that a call of `raises`, `assertWarnsRegex` or the like matches the message against."""
    event = expected_event(callee_name(call))
    if event is None:
        return []
    if event.takes_pattern:
        return call.args[1:2]
    return [keyword.value for keyword in call.keywords if keyword.arg == "match"]


def claim_of(node: ast.AST, allow_loose: bool = False) -> ast.expr | None:
    """Return the expression that an `assert` statement or a call of an assertion method claims to be true.

    `self.assertIn(a, b)` gives `a in b`, which shares the nodes `a` and `b` with the call. Any other node gives None.
    So does a loose method unless `allow_loose` is set, because its expression asks more than the test does.
    """
    if isinstance(node, ast.Assert):
        return node.test
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return None
    relation = RELATIONS.get(node.func.attr)
    if relation is None or (relation.loose and not allow_loose):
        return None
    operands = node.args[: relation.operands]
    if len(operands) < relation.operands or any(isinstance(operand, ast.Starred) for operand in operands):
        return None
    template = copy.deepcopy(_TEMPLATES[node.func.attr])
    _FillOperands(dict(zip(("first", "second"), operands))).visit(template)
    return template.body


class _FillOperands(ast.NodeTransformer):
    """Replaces `first` and `second` in a relation's expression by the arguments of a call."""

    def __init__(self, operands: dict[str, ast.expr]) -> None:
        self._operands = operands

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Return the argument that this name stands for, or else the name."""
        return self._operands.get(node.id, node)
