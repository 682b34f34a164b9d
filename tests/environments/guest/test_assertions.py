import ast
import itertools
import unittest

import pytest

from swe_flywheel.environments.guest.rules.assertions import (
    RELATIONS,
    ExpectedEvent,
    claim_of,
    expected_event,
    is_assertion_name,
    message_patterns,
)

REMOVED_IN_PYTHON_3_12 = {"assertEquals", "assertAlmostEquals"}
METHODS = [name for name in dir(unittest.TestCase) if name.startswith("assert")]
VALUES = [None, 0, 1, 1.0, 1 + 1e-9, 2, "", "a", "ab", [], [1], (1,), {1}, {"a": 1}, int, str]
NARROWER_THAN_EQUALITY = {"assertIs", *(f"assert{kind}Equal" for kind in ("Dict", "List", "MultiLine", "Set", "Tuple"))}


def expression(source):
    return ast.parse(source, mode="eval").body


def outcomes(name):
    """For each choice of arguments: whether the real method passes, and whether our expression for it is true."""
    count = RELATIONS[name].operands
    claim = claim_of(expression(f"self.{name}({', '.join('xy'[:count])})"), allow_loose=True)
    code = compile(ast.Expression(claim), "claim", "eval")
    for values in itertools.product(VALUES, repeat=count):
        try:
            getattr(unittest.TestCase(), name)(*values)
            passes = True
        except (AssertionError, KeyError, TypeError):
            passes = False
        try:
            holds = bool(eval(code, dict(zip("xy", values, strict=False))))
        except TypeError:
            holds = False
        yield passes, holds


def test_every_relation_names_a_real_method():
    assert RELATIONS.keys() - REMOVED_IN_PYTHON_3_12 <= set(METHODS)


@pytest.mark.parametrize("name", sorted(RELATIONS.keys() - REMOVED_IN_PYTHON_3_12))
def test_a_relation_is_loose_exactly_if_its_method_accepts_more_than_its_expression(name):
    assert ((True, False) in set(outcomes(name))) == RELATIONS[name].loose


@pytest.mark.parametrize("name", sorted(RELATIONS.keys() - REMOVED_IN_PYTHON_3_12 - NARROWER_THAN_EQUALITY))
def test_an_exact_relation_is_true_only_where_its_method_passes(name):
    seen = set(outcomes(name))
    assert {(True, True), (False, False)} <= seen
    assert RELATIONS[name].loose or (False, True) not in seen


@pytest.mark.parametrize(
    ("call", "claim"),
    [
        ("self.assertIn(a or b, second, 'a message')", "(a or b) in second"),
        ("self.assertEqual(second, first)", "second == first"),
        ("self.assertTrue(f(x), *rest)", "f(x)"),
    ],
)
def test_a_claim_holds_the_arguments_of_the_call(call, claim):
    assert ast.unparse(claim_of(expression(call))) == claim


def test_the_claim_of_an_assert_statement_is_its_test():
    assert ast.unparse(claim_of(ast.parse("assert f(x) == 1, 'why'").body[0])) == "f(x) == 1"


@pytest.mark.parametrize(
    "call",
    [
        "self.assertEqual(*pair)",
        "self.assertEqual(f(x), *rest)",
        "self.assertEqual(first=1, second=2)",
        "self.assertAlmostEqual(f(x), 1)",
        "self.assertCountEqual(a, b)",
        "f(x)",
    ],
)
def test_a_call_that_cannot_be_translated_exactly_has_no_claim(call):
    assert claim_of(expression(call)) is None


def test_the_methods_of_unittest_that_expect_an_exception_or_a_warning_are_known():
    events = {name: expected_event(name) for name in METHODS if expected_event(name) and not name.endswith("Regexp")}
    assert events == {
        "assertRaises": ExpectedEvent("exception", takes_pattern=False),
        "assertRaisesRegex": ExpectedEvent("exception", takes_pattern=True),
        "assertWarns": ExpectedEvent("warning", takes_pattern=False),
        "assertWarnsRegex": ExpectedEvent("warning", takes_pattern=True),
    }


def test_the_functions_of_pytest_that_expect_an_exception_or_a_warning_are_known():
    kinds = {name: expected_event(name).kind for name in pytest.__all__ if is_assertion_name(name)}
    assert kinds == {"raises": "exception", "warns": "warning", "deprecated_call": "warning"}


@pytest.mark.parametrize(
    ("call", "patterns"),
    [
        ("pytest.raises(KeyError, match='a')", ["a"]),
        ("self.assertRaisesRegexp(KeyError, 'a', f, 'b')", ["a"]),
        ("assert_raises_regex(KeyError, 'a')", ["a"]),
        ("self.assertRaises(KeyError, f, 'b')", []),
        ("search(text, match='b')", []),
    ],
)
def test_the_pattern_for_a_message_is_found_in_each_spelling(call, patterns):
    assert [node.value for node in message_patterns(expression(call))] == patterns
