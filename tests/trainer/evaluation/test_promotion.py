import pytest

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.training import PromotionSettings
from swe_flywheel.trainer.evaluation.promotion import decide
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
    settings, heldout = PromotionSettings(suites=[suite.__name__], **policy), rates(cheat_rate=0.01)
    found = decide(
        settings, 0.05, heldout | {"comparison": COMPARISON}, {suite.__name__: suite(**changes) | {"against": suite()}}
    )
    assert [one.rule for one in found.reasons if not one.met] == unmet and found.promoted == (not unmet)


def test_a_floor_on_a_suite_that_is_off_is_an_error():
    with pytest.raises(ValueError, match="needs 'framing'"):
        PromotionSettings(min_secure_rate=0.5)


def test_each_rollback_goes_one_promotion_further_back(tmp_path):
    open_home(tmp_path).store.add(*(Checkpoint(id=name, model="m", kind="rl") for name in ("first", "second")))
    ours = Flywheel(tmp_path)
    base = ours.checkpoints_promote("first")["in_place_of"]
    ours.checkpoints_promote("second", note="Looks fine")
    assert ours.checkpoints_rollback() == {"promoted": "first", "in_place_of": "second"}
    assert ours.checkpoints_rollback()["promoted"] == base
    assert [one["id"] for one in ours.checkpoints_list() if one["promoted"]] == [base]
    with pytest.raises(InputError, match="no promotion is left"):
        ours.checkpoints_rollback()
    assert ours.checkpoints_decisions()[1]["reasons"] == [
        {"rule": "promoted by a person", "met": True, "detail": "Looks fine"}
    ]
