import json

from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.files.deltas import apply_delta, make_delta
from tests.repositories import tree

files = st.dictionaries(
    st.sampled_from("abc"), st.lists(st.sampled_from([b"x\n", b"y\r\n", b"\xff", b"\r"])).map(b"".join)
)


@given(files, files)
def test_a_delta_rebuilds_the_tree(old, new):
    assert apply_delta(tree(old), json.loads(json.dumps(make_delta(tree(old), tree(new))))) == tree(new)
