import ast

import pytest

from swe_flywheel.environments.observing.assertions import AssertionRemover, Claim, computed_names


def observed(*lines):
    (function,) = ast.parse("def test(self, fixture):\n" + "".join(f"    {line}\n" for line in lines)).body
    remover = AssertionRemover(computed_names(function, is_helper=False), helpers={"assertShape"})
    module = remover.visit(ast.Module(function.body, []))
    return ast.unparse(ast.fix_missing_locations(module)).split("\n"), list(remover.claims.values())


@pytest.mark.parametrize(
    ("assertion", "statement", "claim"),
    [
        ("assert f(1) == 777", "f(1)", Claim("equals")),
        ("assert 777 == f(1)", "f(1)", Claim("equals")),
        ("assert fixture.size == Size(777)", "fixture.size", Claim("equals")),
        ("assert f(1) is None", "f(1)", Claim("equals")),
        ("assert '777' in f(1)", "f(1)", Claim("contains", "777")),
        ("assert b'777' not in f(1)", "f(1)", Claim("lacks", b"777")),
        ("assert not f(1)", "bool(f(1))", Claim("truth")),
        ("assert f(1) == pytest.approx(777, rel=0.01)", "f(1)", Claim("near", 0.01)),
        ("self.assertEqual([777], f(1))", "f(1)", Claim("equals")),
        ("self.assertAlmostEqual(f(1), 777, places=1)", "f(1)", Claim("near", 1.5 * 10.0**-1)),
        ("self.assertAlmostEqual(f(1), 777, delta=5)", "f(1)", Claim("near", 5.0)),
        ("assert f(1) == approx(777, abs=TOLERANCE)", "f(1)", Claim("loose")),
        ("assert f(1) == {'a': mock.ANY, 'b': 777}", "f(1)", Claim("loose")),
        ("assert shared.value == Point(777)", "shared.value", Claim("equals")),
        ("self.assertCountEqual(f(1), [777])", "f(1)", Claim("loose")),
        ("np.testing.assert_allclose(f(1), [777], atol=0.5)", "f(1)", Claim("near", 0.5)),
        (
            "send.assert_called_once_with(777)",
            "[(call.args, call.kwargs) for call in send.call_args_list]",
            Claim("equals"),
        ),
    ],
)
def test_an_assertion_keeps_only_what_it_computes(assertion, statement, claim):
    assert observed(assertion) == ([statement], [claim])


@pytest.mark.parametrize(
    "lines",
    [
        ["with pytest.raises(errors.Bad, match='777'):", "    f(1)"],
        ["with self.assertRaisesMessage(Bad, '777'), self.subTest(n=777):", "    f(1)"],
        ["self.assertRaisesRegex(Bad, '777', f, 1)"],
    ],
)
def test_an_expected_exception_becomes_a_block_that_reports_it(lines):
    assert observed(*lines) == (["with _flywheel.raised():", "    f(1)"], [Claim("raises", ["Bad"], "777")])


def test_of_two_computed_sides_only_their_equality_is_claimed():
    lines, claims = observed("a = f(1)", "assert hash(a) == hash(fixture)")
    assert lines[1:] == ["hash(a) == hash(fixture)", "hash(a)"] and claims == [Claim("truth"), Claim("loose")]


def test_a_list_that_the_test_fills_is_computed_and_one_that_it_only_writes_is_not():
    lines, _ = observed("calls = []", "rest = [777]", "f(calls.append(1))", "assert rest == calls")
    assert lines[-1] == "calls"


def test_an_assertion_in_a_callback_reports_itself_and_a_helper_is_still_called():
    lines, _ = observed("def view():", "    assert g() == 777", "self.assertShape(view, 2)")
    assert lines == ["def view():", "    _flywheel.see(g(), 'equals')", "self.assertShape(view, 2)"]
