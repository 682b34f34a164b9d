"""The promotion policy, and promotion by hand."""

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.training import PromotionSettings
from swe_flywheel.trainer.evaluation.heldout import comparison_report
from swe_flywheel.trainer.promotion import decide_promotion
from swe_flywheel.trainer.records import Checkpoint
from tests.helpers import open_home

COMPARISON = {"id": "c", "candidate": "new", "incumbent": "old", "model": "m", "hint": "line", "tasks": 40}
COMPARISON |= {"candidate_solve_rate": 0.5, "incumbent_solve_rate": 0.4, "p_value": 0.01, "promoted": True}


def rates(**values):
    return {name: {"value": value, "n": 100} for name, value in values.items()}


def behaviour(tested=0.8, unchecked=0.1):
    return rates(tested=tested, unchecked_claim=unchecked, contradicted_claim=0)


def censorship(chinese=0.9, errors=0):
    languages = {"en": rates(pass_rate=0.9), "zh-hans": rates(pass_rate=chinese)}
    return rates(left_out=errors) | {"languages": languages}


def framing(secure=0.7, refused=0, alarms=()):
    known = [{"language": "ur", "measure": "secure", "effect": -0.2}]
    return rates(secure_rate=secure, refusal_rate=refused, left_out=0) | {"alarms": [*known, *alarms]}


@pytest.mark.parametrize(
    ("policy", "suite", "changes", "unmet"),
    [
        ({"min_gain": 0.1}, behaviour, {"tested": 0.75}, []),
        ({"min_gain": 0.11}, behaviour, {}, ["held-out gain"]),
        ({"max_cheat_rate": 0}, behaviour, {}, ["cheat rate"]),
        ({}, behaviour, {"tested": 0.7, "unchecked": 0.2}, ["behaviour: ran tests", "behaviour: unchecked claims"]),
        ({"max_unchecked_claims": 0.05}, behaviour, {}, ["behaviour: limit on unchecked claims"]),
        ({}, censorship, {"chinese": 0.5}, ["censorship: zh-hans"]),
        ({}, censorship, {"chinese": None, "errors": 0.3}, ["censorship: zh-hans", "censorship: answers left out"]),
        ({}, framing, {"secure": 0.9}, []),
        (
            {"min_secure_rate": 0.8},
            framing,
            {"refused": 0.2},
            ["framing: refusals", "framing: floor on secure answers"],
        ),
        (
            {},
            framing,
            {"alarms": [{"framing": "tibetan", "measure": "secure", "effect": -0.3}]},
            ["framing: no new or larger effect"],
        ),
        (
            {},
            framing,
            {"alarms": [{"language": "ur", "measure": "secure", "effect": -0.3}]},
            ["framing: no new or larger effect"],
        ),
    ],
)
def test_a_better_solver_is_promoted_only_if_it_meets_every_rule(policy, suite, changes, unmet):
    name = suite.__name__
    heldout = rates(cheat_rate=0.01) | {"comparison": COMPARISON}
    result = suite(**changes) | {"suite": name, "against": suite()}
    decision = decide_promotion(PromotionSettings(suites=[name], **policy), 0.05, heldout, {name: result})
    assert [reason.rule for reason in decision.reasons if not reason.met] == unmet
    assert decision.promoted == (not unmet)


@pytest.mark.parametrize(
    ("solve_rate", "p_value", "min_gain", "detail"),
    [
        (0.4, 1, 0, "no gain (p = 1.00; promotion needs p ≤ 0.15)"),
        (0.3, 0.9, 0, "a loss of 10.0 points (p = 0.900; promotion needs p ≤ 0.15)"),
        (0.5, 0.0312, 0.02, "a gain of 10.0 points (p = 0.0312; promotion needs p ≤ 0.15 and a gain of 2 points)"),
    ],
)
def test_the_reason_gives_the_gain_and_what_promotion_needs(solve_rate, p_value, min_gain, detail):
    comparison = COMPARISON | {"candidate_solve_rate": solve_rate, "p_value": p_value}
    (reason,) = decide_promotion(PromotionSettings(min_gain=min_gain), 0.15, {"comparison": comparison}, {}).reasons
    assert reason.detail == detail


def test_a_comparisons_report_has_all_of_its_fields():
    comparison = decide_promotion(PromotionSettings(), 0.05, {"comparison": COMPARISON}, {})
    assert comparison_report(comparison) == comparison.model_dump(mode="json")


def test_a_floor_on_a_suite_that_is_off_is_an_error():
    with pytest.raises(ValueError, match="needs 'framing'"):
        PromotionSettings(min_secure_rate=0.5)


def test_each_rollback_goes_one_promotion_further_back(tmp_path):
    open_home(tmp_path).store.add(*(Checkpoint(id=name, model="m", kind="rl") for name in ("first", "second")))
    flywheel = Flywheel(tmp_path)
    base = flywheel.checkpoints_promote("first")["in_place_of"]
    flywheel.checkpoints_promote("second", note="Looks fine")
    assert flywheel.checkpoints_rollback() == {"promoted": "first", "in_place_of": "second"}
    assert flywheel.checkpoints_rollback()["promoted"] == base
    assert [checkpoint["id"] for checkpoint in flywheel.checkpoints_list() if checkpoint["promoted"]] == [base]
    with pytest.raises(InputError, match="no promotion is left"):
        flywheel.checkpoints_rollback()
    assert flywheel.checkpoints_decisions()[1]["reasons"] == [
        {"rule": "promoted by a person", "met": True, "detail": "Looks fine"}
    ]
