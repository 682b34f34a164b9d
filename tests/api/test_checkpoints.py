"""Promoting checkpoints by hand."""

import pytest

from swe_flywheel import Flywheel, InputError
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, resolve_model
from swe_flywheel.trainer.records import Checkpoint
from tests.helpers import open_home


def test_a_checkpoint_is_promoted_by_hand_and_can_be_taken_back(tmp_path):
    home, ours = open_home(tmp_path), Flywheel(tmp_path)
    base = base_checkpoint(resolve_model(home, None).model)
    home.store.add(base, Checkpoint(id="abc123", model=base.model, kind="rl", parent=base.id))
    assert ours.checkpoints_promote("abc") == {"promoted": "abc123", "in_place_of": base.id}
    assert [checkpoint["promoted"] for checkpoint in ours.checkpoints_list()] == [False, True]
    assert resolve_model(home, None).id == "abc123"
    assert ours.checkpoints_promote("base")["promoted"] == resolve_model(home, None).id == base.id
    with pytest.raises(InputError, match="no checkpoint of this home"):
        ours.checkpoints_promote("ffff")
