"""What the oracle requires of a patch on one input."""

import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_calls import ObservedCalls
from swe_flywheel.environments.guest.fuzzing.input_validity import ALIKE, STRETCHED
from swe_flywheel.verifiers.failures import judge_pins
from swe_flywheel.verifiers.oracle.expectations import Spec, describe_failure
from swe_flywheel.verifiers.oracle.inputs import Input
from swe_flywheel.verifiers.records import SealedCheck


def test_output_that_a_synthetic_bug_spoils_is_required_beside_the_value():
    start, gold = (Observation(kind="returns", form=0, printed=printed) for printed in ("", "2.0.0\n"))
    drawn = Input(call="main()", group="target", seed=0, distance=ALIKE, start=start, gold=gold)
    check = Spec("mutation").expected_check(drawn)
    assert check.unlike and check.accepts(gold) and not check.accepts(start)
    assert Spec("mutation").expected_check(drawn.but(start=gold)).accepts(start)


@pytest.mark.parametrize(
    ("results", "traits", "commit", "mutation"),
    [
        ("xxx", {}, None, None),
        ("xyy", {}, None, None),
        ("xxy", {}, "a regression", "a regression"),
        ("xyx", {}, None, "the fix is incomplete"),
        ("xyz", {}, None, "it differs from the original code"),
        ("xx!", {}, "a regression", "a regression"),
        ("xx!", {"distance": STRETCHED}, None, None),
    ],
)
def test_what_is_required_depends_on_the_kind_of_task_and_the_input(results, traits, commit, mutation):
    """`results` are those of the starting tree, gold and the patch. `!` is an exception raised on purpose."""
    start, gold, candidate = (Observation(kind="raises" if form == "!" else "returns", form=form) for form in results)
    drawn = Input(
        **{"call": "f()", "seed": 0, "group": "target", "distance": ALIKE, "start": start, "gold": gold} | traits
    )
    checks = {kind: Spec(kind).expected_check(drawn) for kind in ("commit", "mutation")}
    failures = [
        describe_failure(drawn, candidate) if check and not check.accepts(candidate) else None
        for kind, check in checks.items()
    ]
    assert failures == [commit, mutation]


@pytest.mark.parametrize(("rejected", "fails"), [(0, False), (4, False), (6, True)])
def test_a_stored_lenient_predicate_may_draw_its_line_elsewhere_but_not_reject_most(rejected, fails):
    start = Observation(kind="raises", form=["AttributeError"])
    yes, no = (Observation(kind="returns", form=int(value), shown=str(value)) for value in (True, False))
    golds = {f"f({n})": yes if n < 10 else no for n in range(100)}
    checks = [SealedCheck(call=call, expected=gold, unlike=start, lenient=True) for call, gold in golds.items()]
    seen = golds | {f"f({n})": no for n in range(rejected)}
    assert bool(judge_pins(checks, ObservedCalls(seen)).reasons) == fails
    assert judge_pins(checks, ObservedCalls(seen | {"f(50)": start})).reasons


VALUE = Observation(kind="returns", form=1)
SPEC = Spec("commit", "It should raise ValueError.", ["is too long"], frozenset({"strict", "w"}))


def required_check(call, gold):
    return SPEC.expected_check(Input(call=call, seed=0, group="target", distance=ALIKE, start=gold, gold=gold))


def test_a_call_with_a_name_that_only_gold_knows_is_left_open():
    assert required_check("f('2d')", VALUE)
    assert required_check("f('2w')", VALUE) is None
    assert required_check("f('2d', strict=True)", VALUE) is None


def test_a_result_with_wording_that_only_gold_knows_is_left_open():
    assert required_check("f('2d')", VALUE.but(form="it is too long")) is None


def test_inputs_that_an_earlier_release_stored_still_load():
    stored = {"call": "f()", "seed": 0, "group": "near", "distance": 1, "tested_lines": False, "start": None}
    assert Input.model_validate(stored | {"gold": {"kind": "returns", "form": 1}}).gold == VALUE
