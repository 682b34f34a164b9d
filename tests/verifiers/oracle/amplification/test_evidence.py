"""What a variant of a test may require, by what the starting tree and gold do on it."""

import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.observing.assertions import Claim
from swe_flywheel.verifiers.oracle.amplification.evidence import Behaviour, Rules
from swe_flywheel.verifiers.oracle.amplification.seeds import Seed
from swe_flywheel.verifiers.oracle.amplification.variations import Variant

TESTED, UNTESTED = frozenset({("a.py", 1)}), frozenset({("a.py", 2)})
RULES = Rules(False, "Mend soft wrap.", (), frozenset(), TESTED, frozenset({"_new"}), frozenset({"soft_wrap=True"}))
RESULTS = {
    "!": Observation(kind="raises", form=["ValueError"], shown="ValueError", deliberate=True),
    "?": Observation(kind="raises", form=["TypeError"], shown="TypeError", deliberate=True),
    "*": Observation(kind="raises", form=["NameError"], shown="NameError", deliberate=False),
}


def reports(letter):
    return {"2": RESULTS.get(letter) or Observation(kind="returns", form=letter, shown=letter)}


def test_a_patch_may_not_go_on_refusing_where_that_is_the_fault():
    test = Variant.of(Seed("# In the place of t.py::test\nf(1)", {2: Claim("equals")}, True))
    variant = test._replace(script=test.script.replace("f(1)", "f(-1)"), kinds=("edge",))
    unlike = Behaviour(variant, reports("y"), reports("!"), TESTED, features=frozenset({7}))
    check = RULES.check_for(unlike, Behaviour(test, reports("t"), reports("!"), TESTED))
    assert not check.accepts(Observation(kind="reports", reports=reports("!")))


def accepted(
    results, call="f(2)", is_target=True, changed=TESTED, raising=frozenset(), kind="near", seed="f(1)", **traced
):
    """List the results that a patch may give, where the starting tree and gold give the two `results`.

    The test itself gave `s` before the fix, and `t` after it. `!` and `?` are refusals, and `*` is a crash.
    """
    test = Variant.of(Seed(f"# In the place of t.py::test\n{seed}", {2: Claim("equals")}, is_target))
    variant = test._replace(script=test.script.replace(seed, call), kinds=(kind,))
    behaviour = Behaviour(variant, reports(results[1]), reports(results[0]), changed, raising, **traced)
    check = RULES.check_for(behaviour, Behaviour(test, reports("t"), reports("s" if is_target else "t"), TESTED))
    return "".join(
        letter for letter in "xyz!*" if not check or check.accepts(Observation(kind="reports", reports=reports(letter)))
    )


@pytest.mark.parametrize(
    ("results", "traits", "allowed"),
    [
        ("xx", {}, "x"),
        ("ss", {}, "xyz!*"),
        ("xy", {}, "y"),
        ("*y", {}, "xyz!*"),
        ("xy", {"features": {7}}, "y!"),
        ("xx", {"features": {7}}, "x"),
        ("xy", {"changed": UNTESTED}, "xyz!"),
        ("xy", {"kind": "noise"}, "xyz!"),
        ("xx", {"kind": "noise"}, "x"),
        ("xy", {"raising": UNTESTED}, "xyz!"),
        ("xy", {"is_target": False}, "xyz!"),
        ("*y", {"is_target": False}, "xyz!*"),
        ("x!", {}, "!"),
        ("!!", {}, "!"),
        ("!!", {"passed_on": {2}}, "xyz!*"),
        ("xx", {"passed_on": {2}}, "x"),
        ("?!", {}, "xyz!*"),
        ("x*", {}, "xyz!*"),
        ("xx", {"is_target": False, "call": "f(soft_wrap=False)"}, "x"),
        ("xx", {"is_target": False, "call": "f(soft_wrap=True)"}, "xyz!*"),
        ("xx", {"seed": "_old(1)", "call": "_old(2)"}, "x"),
        ("xx", {"call": "_old(2)"}, "x!*"),
        ("xx", {"call": "_old(2)", "is_target": False}, "x!*"),
        ("xx", {"seed": "_new(1)", "call": "_new(2)"}, "x!*"),
    ],
)
def test_a_patch_is_held_only_to_what_there_is_evidence_for(results, traits, allowed):
    assert accepted(results, **traits) == allowed


@pytest.mark.parametrize(("claim", "is_required"), [(Claim("lacks", "e"), True), (Claim("contains", "y"), False)])
def test_a_word_of_golds_own_message_may_be_forbidden_but_not_required(claim, is_required):
    test = Variant.of(Seed("# In the place of t.py::test\nf(1)", {2: claim}, True))
    behaviour = Behaviour(test, reports("y"), reports("e"), TESTED)
    check = RULES._replace(open_wording=["empty key"]).check_for(behaviour, behaviour)
    assert bool(check) is is_required
