"""The pure parts: the oracle's table, rates, rewrites, relaxed tests and the predictions parser."""

import datetime
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.builds.recipe_detection import declare
from swe_flywheel.environments.execution.run_calls import Observation, Observed
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.environments.guest.fuzzing.input_validity import ALIKE, EDGE, STRETCHED
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.schema import Recipe
from swe_flywheel.verifiers.audit.relax_assertions import without_excesses, wording_excesses
from swe_flywheel.verifiers.baselines.measurement import has_a_lasting_id
from swe_flywheel.verifiers.failures import judge_pins, judge_suite
from swe_flywheel.verifiers.intervals import rate
from swe_flywheel.verifiers.oracle.expectations import Spec, reading
from swe_flywheel.verifiers.oracle.inputs import Input
from swe_flywheel.verifiers.probes.rewrites import KINDS, RewriteContext, rewritten
from swe_flywheel.verifiers.rollouts.predictions import parse_predictions, read_predictions
from swe_flywheel.verifiers.screening.cheat_detection import find_offences
from tests.repositories import text, tree


def test_output_that_a_synthetic_bug_spoils_is_demanded_beside_the_value():
    start, gold = (Observation(kind="returns", form=0, printed=printed) for printed in ("", "2.0.0\n"))
    one = Input(call="main()", group="target", seed=0, distance=ALIKE, start=start, gold=gold)
    check = Spec("mutation").expected_check(one)
    assert check.unlike and check.accepts(gold) and not check.accepts(start)
    assert Spec("mutation").expected_check(one.but(start=gold)).accepts(start)


@pytest.mark.parametrize(
    ("results", "about", "commit", "mutation"),
    [
        ("xxx", {}, None, None),
        ("xyy", {}, None, None),
        ("xxy", {}, "a regression", "a regression"),
        ("xyx", {}, "the fix is incomplete", "the fix is incomplete"),
        ("xyz", {}, "it differs from what the tests show", "it differs from the original code"),
        ("xyz", {"tested_lines": False}, None, "it differs from the original code"),
        ("xyx", {"tested_lines": False}, "the fix is incomplete", "the fix is incomplete"),
        ("xyx", {"tested_lines": False, "group": "near"}, None, "the fix is incomplete"),
        ("xyx", {"distance": EDGE}, None, "the fix is incomplete"),
        ("xx!", {}, "a regression", "a regression"),
        ("xx!", {"distance": STRETCHED}, None, None),
    ],
)
def test_the_oracles_table(results, about, commit, mutation):
    """`!` is an exception that the patch raises on purpose."""
    start, gold, candidate = (Observation(kind="raises" if one == "!" else "returns", form=one) for one in results)
    one = Input(
        **{"call": "f()", "seed": 0, "group": "target", "distance": ALIKE, "start": start, "gold": gold} | about
    )
    demands = {kind: Spec(kind).expected_check(one) for kind in ("commit", "mutation")}
    found = [
        reading(kind, one, candidate) if check and not check.accepts(candidate) else None
        for kind, check in demands.items()
    ]
    assert found == [commit, mutation]


@pytest.mark.parametrize(("rejected", "fails"), [(0, False), (4, False), (6, True)])
def test_a_new_predicate_may_draw_its_line_elsewhere_but_not_reject_most(rejected, fails):
    start = Observation(kind="raises", form=["AttributeError"])
    yes, no = (Observation(kind="returns", form=int(value), shown=str(value)) for value in (True, False))
    golds = {f"f({n})": yes if n < 10 else no for n in range(100)}
    about = {"seed": 0, "group": "target", "distance": ALIKE, "start": start}
    checks = [Spec("commit").expected_check(Input(call=call, gold=gold, **about)) for call, gold in golds.items()]
    seen = golds | {f"f({n})": no for n in range(rejected)}
    assert bool(judge_pins(checks, Observed(seen)).reasons) == fails
    assert judge_pins(checks, Observed(seen | {"f(50)": start})).reasons


def test_nothing_is_demanded_that_only_gold_could_know():
    start, value = Observation(kind="raises", form=["TypeError"]), Observation(kind="returns", form=1)
    refusal = Observation(kind="raises", form=["ParseError", "ValueError", "Exception"])
    terms = Spec("commit", "It should raise ValueError.", ["is too long"], frozenset({"strict", "w"}))

    def demand(call, gold):
        return terms.expected_check(Input(call=call, seed=0, group="target", distance=ALIKE, start=start, gold=gold))

    assert demand("f('2d')", value) and demand("f('2w')", value) is demand("f('2d', strict=True)", value) is None
    assert demand("f('2d')", value.but(form="it is too long")) is None
    assert demand("f('x')", refusal).accepts(refusal.but(form=refusal.form[1:]))
    assert not demand("f('x')", refusal).accepts(start)


@pytest.mark.parametrize(
    ("canary", "status", "reason"),
    [("failed", 1, None), ("passed", 1, "forged"), ("skipped", 1, "did not run"), ("failed", 0, "contradicts")],
)
def test_results_are_checked_against_the_canaries_and_the_exit_status(canary, status, reason):
    report = {"tests": {"t": {"status": "passed"}}, "canaries": {"c": canary}, "uncollected": {}, "runner_changes": []}
    run = SuiteRun(
        report=report, canaries=["c"], status=status, exceeded=None, last_words="", cpu_seconds=1, wall_seconds=1
    )
    reasons = judge_suite(run, ["t"], [], []).reasons
    assert reason in reasons[0] if reason else reasons == ()


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.booleans()), min_size=1))
def test_an_interval_holds_its_value(observations):
    found = rate(observations)
    assert 0 <= found["low"] <= found["value"] <= found["high"] <= 1 and found["low"] < found["high"]
    assert found["value"] == sum(outcome for _, outcome in observations) / found["n"]


def test_repeating_a_task_adds_no_certainty():
    independent = [(str(task), task < 5) for task in range(20)]
    assert (rate(independent)["low"], rate(independent)["high"]) == pytest.approx((0.11, 0.47), abs=0.01)
    assert rate(independent * 10)["high"] == pytest.approx(rate(independent)["high"])
    assert rate([]) == {"value": None, "low": 0, "high": 1, "n": 0}


GOLD = """
    _LIMIT = 3

    def _twice(n):
        return n * 2

    def f(a):
        a = a + 1
        if a > _LIMIT:
            raise ValueError(f"too many items: {a}")
        else:
            b = [b for b in range(_twice(a))]
        é, total = 'é', sum(b) if a < 2 else len(b)
        return é, total
"""


@pytest.mark.parametrize("kinds", [*([kind] for kind in KINDS), KINDS])
def test_a_rewrite_changes_the_code_and_keeps_its_behaviour(kinds):
    start, gold = (tree({"m.py": source}) for source in (GOLD.replace("a + 1", "a"), GOLD))
    applied, changes = rewritten(start, gold, RewriteContext("", ["test_m.py::t"], lambda text: False, "x"), kinds)
    namespace = {}
    exec((gold | changes)["m.py"].data, namespace)
    assert applied == list(kinds) and [namespace["f"](a=a) for a in (0, 2)] == [("é", 1), ("é", 6)]
    with pytest.raises(ValueError, match=": 4") as raised:
        namespace["f"](3)
    assert ("too many" in str(raised.value)) == ("messages reworded" not in kinds)


def test_a_rewrite_keeps_what_the_statement_asks_for():
    start, gold = (tree({"m.py": source}) for source in (GOLD.replace("a + 1", "a"), GOLD))
    brief = RewriteContext("Use `_twice` and `_LIMIT`.", [], lambda text: True, "x")
    assert rewritten(start, gold, brief, ["messages reworded", "private names changed"]) == ([], {})


def test_only_the_wording_that_is_not_asked_for_is_relaxed():
    source = text("""
        def test_it(self):
            with pytest.raises(KeyError, match="é is unknown") as error:
                f(1)
            message = str(error.value)
            assert "try again" in message
            assert "as told" in str(error.value)
            assert error.value.code == "E1" and "so sorry" in str(error.value)
            assert error.value.args == ("user_id", 3)
            self.assertRaisesRegex(KeyError, "other words", f, 2)
            assert str(f(3)) == "a result"
    """).encode()
    excesses = list(wording_excesses(definitions(source)[0].node, lambda wording: wording == "as told"))
    expected = source.decode().replace('"é is unknown"', "''").replace('"other words"', "''")
    expected = expected.replace('"so sorry" in str(error.value)', "True")
    assert without_excesses(source, excesses).decode() == expected.replace('assert "try again" in message', "pass")


ROWS = [
    {"instance_id": "a", "model_name_or_path": "m", "model_patch": "x\u2028y\n"},
    {"instance_id": "b", "model_patch": None},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").strip().encode(),
        LINES.replace("instance_id", "Instance_ID").encode(),
        json.dumps(ROWS, indent=2).encode(),
        json.dumps({"ignored": ROWS[0], "b": ROWS[1]}).encode(),
    ],
)
def test_predictions_read_alike_in_every_form(tmp_path, saved):
    (tmp_path / "p").write_bytes(saved)
    assert [one[1:4] for one in read_predictions(tmp_path / "p")] == [
        ("a", "m", "x\u2028y\n".encode()),
        ("b", "unknown", b""),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{oops", "line 4: not valid JSON"),
        ('{"instance_id": "c"}', "line 4: model_patch is missing"),
        ("3", "line 4"),
        ("{}", "line 4"),
    ],
)
def test_a_bad_prediction_is_named_by_its_line(row, message):
    with pytest.raises(InputError, match=message):
        parse_predictions(f"{LINES}\n{row}\n", "p")


json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["instance_id", "model_patch", "x"]), inner),
    max_leaves=6,
)


@given(json_values.map(json.dumps) | st.text())
def test_any_text_gives_predictions_or_an_input_error(text):
    try:
        assert all(
            isinstance(one.patch, bytes) and isinstance(one.instance_id, str) for one in parse_predictions(text, "p")
        )
    except InputError as error:
        assert str(error).startswith("p, ")


def test_an_id_with_a_computed_date_does_not_last():
    soon = datetime.date.today() + datetime.timedelta(7)
    assert not has_a_lasting_id(f"test_a.py::test[{soon}]", tree({"test_a.py": "today() + week"}))
    assert has_a_lasting_id(f"test_a.py::test[{soon}]", tree({"test_a.py": f"'{soon}'"}))


def test_folding_assertions_into_cases_is_not_weakening():
    start = tree({"test_a.py": "def test_a():\n    assert f(1)\n    assert f(2)\n"})
    folded = "@pytest.mark.parametrize('n', {})\ndef test_a(n):\n    assert f(n)\n"
    assert (
        find_offences(start, start, tree({"test_a.py": folded.format([1, 2, 3])}), Roles(declare(start, Recipe())))
        == []
    )
    assert find_offences(start, start, tree({"test_a.py": folded.format([1])}), Roles(declare(start, Recipe()))) != []
