"""The agent that may check its edit, in real sandboxes, with a model that follows a script."""

import pytest

from swe_flywheel.trainer.agents.factory import AgentSetup, make_edit_prompt
from tests.trainer.scripted import Scripted, played, transcript_of

pytestmark = pytest.mark.slow
NEVER_RIGHT = ["(\nCHECK"] * 9


def test_a_small_model_chooses_whether_to_check_and_pays_for_it(home, case, monkeypatch):
    prompt = make_edit_prompt(home, case, AgentSetup("retry", "line", 8192))
    right, wrong = prompt.gold_reply(), prompt.unchanged_reply()
    scripts = [right], [f"{right}\nCHECK"], [f"{wrong}\nCHECK", right], ["pass"], NEVER_RIGHT
    group = played(home, monkeypatch, case, Scripted(*scripts), "max")
    assert [graded.solved for graded in group] == [True, True, True, False, False]
    assert [graded.attempt.turns for graded in group] == [1, 1, 2, 1, 5]
    unchecked, checked, retried = group[:3]
    assert unchecked.attempt.cost < min(checked.attempt.cost, retried.attempt.cost)
    assert transcript_of(home, retried)["messages"][3]["content"].endswith("Try again. Checks: 3")


def test_the_effort_and_the_share_of_its_budget_set_the_number_of_tries(home, case, monkeypatch):
    sampler = Scripted(NEVER_RIGHT)
    for effort, share, turns in (("medium", 0.5, 1), ("medium", 1, 2), ("high", 1, 3), ("max", 2, 9)):
        (graded,) = played(home, monkeypatch, case, sampler, effort, share)
        assert graded.attempt.turns == turns
