import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.trainer.evaluation.heldout import paired_gain, sign_flip_p_value


@given(st.lists(st.integers(-4, 4), max_size=8))
def test_the_p_value_is_that_of_enumerating_every_sign(quarters):
    sums = [sum(map(int.__mul__, signs, quarters)) for signs in itertools.product((1, -1), repeat=len(quarters))]
    expected = sum(total >= sum(quarters) for total in sums) / len(sums)
    assert sign_flip_p_value([quarter / 4 for quarter in quarters]) == pytest.approx(expected)


def test_a_gain_is_paired_by_task_and_has_students_interval():
    gain = paired_gain({"a": 1, "b": 0.5, "c": 0.75, "ours alone": 1}, {"a": 0.5, "b": 0.25, "c": 0.75})
    half = 4.303 * 0.25 / 3**0.5
    assert gain == pytest.approx({"value": 0.25, "low": 0.25 - half, "high": 0.25 + half, "n": 3}, abs=1e-3)
    assert paired_gain({"a": 1, "b": 1}, {"a": 0, "b": 0}) == {"value": 1, "low": None, "high": None, "n": 2}
