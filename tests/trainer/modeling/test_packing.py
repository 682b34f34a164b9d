from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.trainer.modeling.packing import pack_groups, packs_for_rank

TOKENS = st.lists(st.integers(0, 3), min_size=1, max_size=6)
GROUP = st.fixed_dictionaries({"prompt": TOKENS, "samples": st.lists(st.fixed_dictionaries({"tokens": TOKENS}))})
GROUPS, LIMITS = st.lists(GROUP, max_size=4), st.integers(0, 30)


@given(GROUPS, LIMITS)
def test_packs_hold_each_sample_once_within_the_limit(groups, limit):
    packs = list(pack_groups(groups, limit))
    assert all(len(pack.tokens) <= limit or pack.is_one_sequence() for pack in packs)
    scored = [[pack.targets[index] for index in packed.targets] for pack in packs for packed in pack.samples]
    assert sorted(scored) == sorted(sample["tokens"] for group in groups for sample in group["samples"])


@given(GROUPS, LIMITS, st.integers(1, 4))
def test_ranks_share_the_packs_evenly(groups, limit, ranks):
    packs = list(pack_groups(groups, limit))
    shares = [packs_for_rank(packs, rank, ranks) for rank in range(ranks)]
    assert len(set(map(len, shares))) == 1
    assert sorted(id(pack) for share in shares for pack in share if pack) == sorted(map(id, packs))
