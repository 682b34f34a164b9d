"""What the coordinator does between sampling a step and handing it to the job."""

from unittest.mock import MagicMock

import pytest

from swe_flywheel.trainer.rl import loop
from tests.helpers import open_home


@pytest.mark.parametrize(("every", "step", "looks_back_at"), [(1, 3, []), (3, 3, [2, 1]), (3, 4, None), (0, 3, None)])
def test_the_batch_is_made_of_the_examined_groups(tmp_path, monkeypatch, every, step, looks_back_at):
    policy, folder, audit, curriculum = (MagicMock() for _ in range(4))
    policy.roll_out.return_value = "sampled"
    audit.examine.side_effect = lambda groups, paid: (groups, list(paid))
    monkeypatch.setattr(loop, "read_rewards", lambda folder, step: [step])
    monkeypatch.setattr(loop, "policy_batch", lambda home, checkpoint, step, groups, lambdas: groups)
    home = open_home(tmp_path, training={"audit_every": every})
    loop._Coordinator(home, None, policy, folder, audit, None, "seed")._sample_batch(step, curriculum, None)
    folder.write_batch.assert_called_once_with(step, "sampled" if looks_back_at is None else ("sampled", looks_back_at))
