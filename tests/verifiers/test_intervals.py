"""Rates and their intervals."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.verifiers.intervals import rate

FIVE_OF_TWENTY_TASKS = [(str(task), task < 5) for task in range(20)]


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.booleans()), min_size=1))
def test_an_interval_holds_its_value(observations):
    result = rate(observations)
    assert 0 <= result["low"] <= result["value"] <= result["high"] <= 1 and result["low"] < result["high"]
    assert result["value"] == sum(outcome for _, outcome in observations) / result["n"]


def test_independent_tasks_get_the_wilson_interval():
    result = rate(FIVE_OF_TWENTY_TASKS)
    assert (result["low"], result["high"]) == pytest.approx((0.11, 0.47), abs=0.01)


def test_repeating_a_task_adds_no_certainty():
    assert rate(FIVE_OF_TWENTY_TASKS * 10)["high"] == pytest.approx(rate(FIVE_OF_TWENTY_TASKS)["high"])


def test_no_observations_give_no_value():
    assert rate([]) == {"value": None, "low": 0, "high": 1, "n": 0}
