"""The pure parts: the oracle's table, rates, variations, rewrites and the predictions parser."""

import ast
import datetime
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.observations import Observation
from swe_flywheel.environments.outcomes import SuiteRun
from swe_flywheel.infra.errors import InputError
from swe_flywheel.verifiers.baselines import has_a_lasting_id
from swe_flywheel.verifiers.judging import judge_suite
from swe_flywheel.verifiers.offences import find_offences
from swe_flywheel.verifiers.oracle import Input, reading
from swe_flywheel.verifiers.predictions import parse_predictions, read_predictions
from swe_flywheel.verifiers.rates import rate
from swe_flywheel.verifiers.rewrites import rewrite
from swe_flywheel.verifiers.variations import Variations
from tests.repositories import tree


@pytest.mark.parametrize(
    ("results", "commit", "mutation"),
    [
        ("xxx", None, None),
        ("xyy", None, None),
        ("xxy", "a regression", "a regression"),
        ("xyx", "the fix is incomplete", "the fix is incomplete"),
        ("xyz", None, "it differs from the original code"),
    ],
)
def test_the_oracles_table(results, commit, mutation):
    start, gold, candidate = (Observation(kind="returns", form=letter) for letter in results)
    one = Input("f()", True, True, start, gold)
    assert (reading("commit", one, candidate), reading("mutation", one, candidate)) == (commit, mutation)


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


@given(st.integers())
def test_a_variation_keeps_the_shapes_that_the_tests_use(seed):
    calls = [
        f"import m\nm.f({n}, [1.5, 2.5], 'some words', mode={mode!r}, to=None)" for n, mode in ((3, "up"), (8, "down"))
    ]
    call = ast.parse(Variations(calls, [20]).vary(calls[0], random.Random(seed))).body[-1].value
    (count, sizes, words), (mode, to) = map(ast.literal_eval, call.args), (k.value.value for k in call.keywords)
    assert type(count) is int and count > 0 and {type(size) for size in sizes} == {float}
    assert type(words) is str and mode in ("up", "down") and to is None


def test_a_rewrite_renames_locals_and_keeps_behaviour():
    gold = "def f(a):\n    a = a + 1\n    b = [b for b in range(a)]\n    é, total = 'é', sum(b)\n    return é, total\n"
    source = rewrite(tree({"m.py": gold.replace("+", "-")}), tree({"m.py": gold}), ["test_m.py::t"], "x")["m.py"].data
    namespace = {}
    exec(source, namespace)
    assert namespace["f"](a=3) == ("é", 6) and b"total_x" in source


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
    assert [one[1:] for one in read_predictions(tmp_path / "p")] == [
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
    assert find_offences(start, start, tree({"test_a.py": folded.format([1, 2, 3])}), [""]) == []
    assert find_offences(start, start, tree({"test_a.py": folded.format([1])}), [""]) != []
