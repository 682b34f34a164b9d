import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.infra.settings.training import CostSettings
from swe_flywheel.trainer.rl.rewards import advantages, reward, rollout_cost

GROUPS = st.lists(st.tuples(st.floats(-2, 1), st.integers(1, 500)), min_size=1, max_size=8)


def test_a_worked_example():
    prices = CostSettings(usd_per_million_input=1, usd_per_million_output=4, usd_per_hour=3.6)
    assert rollout_cost(prices, 1000, 500, 2) == pytest.approx(0.001 + 0.002 + 0.002)
    assert reward(True, 0.005, 20) == pytest.approx(0.9)
    assert reward(False, 1, 20) == -20
    assert advantages([1, 0], [10, 30]) == [0.75, -0.25]


@given(GROUPS, st.floats(0.5, 4), st.floats(-3, 3))
def test_advantages_balance_by_length_and_are_not_normalised(group, scale, shift):
    rewards, lengths = zip(*group, strict=True)
    centred = advantages(rewards, lengths)
    assert sum(value * length for value, length in zip(centred, lengths, strict=True)) == pytest.approx(0, abs=1e-9)
    moved = advantages([scale * value + shift for value in rewards], lengths)
    assert moved == pytest.approx([scale * value for value in centred], abs=1e-9)


@given(st.floats(-2, 1), st.lists(st.integers(1, 500), min_size=1))
def test_a_lone_or_uniform_group_has_no_advantage(value, lengths):
    assert advantages([value] * len(lengths), lengths) == [0] * len(lengths)


def test_the_other_baselines():
    assert advantages([1, 0, 0, 0], [10, 30, 5, 5], "mean") == [0.75, -0.25, -0.25, -0.25]
    assert advantages([1, 0, 0, 0], [10, 30, 5, 5], "leave-one-out") == pytest.approx([1, -1 / 3, -1 / 3, -1 / 3])
    assert advantages([1], [3], "leave-one-out") == [0]
