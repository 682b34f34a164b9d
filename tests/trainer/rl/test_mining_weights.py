from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.sets.quotas import DEFAULT_WEIGHTS, apportion, is_crowded
from swe_flywheel.infra.settings.sections import KINDS
from swe_flywheel.trainer.rl.mining_weights import next_mining_weights


def test_kinds_that_are_sometimes_solved_gain_and_saturated_ones_hand_on():
    assert next_mining_weights({}, KINDS) == DEFAULT_WEIGHTS
    kinds = ["commit", "mutation", "combined"]
    learning = next_mining_weights({"mutation": 0.5, "combined": 0, "commit": 0}, kinds)
    saturated = next_mining_weights({"mutation": 1, "combined": 0, "commit": 0}, kinds)
    assert (max(learning, key=learning.get), max(saturated, key=saturated.get)) == ("mutation", "combined")


@given(st.integers(0, 200), st.dictionaries(st.sampled_from(KINDS), st.floats(0, 1)))
def test_every_place_is_given_out_near_its_share(count, rates):
    weights = next_mining_weights(rates, KINDS)
    places = apportion(count, weights)
    assert places.total() == count and min(weights.values()) > 0
    assert all(abs(places[kind] - count * weights[kind] / sum(weights.values())) < 2 for kind in KINDS)


@given(st.lists(st.sampled_from("aaaaabbcd"), min_size=150, max_size=200))
def test_no_change_exceeds_its_share(offered):
    taken = Counter()
    for change in offered:
        taken.update([] if is_crowded(change, taken) else [change])
    assert max(taken.values()) <= 0.35 * max(taken.total(), 50)
