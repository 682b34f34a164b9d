import pytest

from swe_flywheel.trainer.rl.batches import policy_batch
from swe_flywheel.trainer.rl.grading import GradedRollout
from swe_flywheel.verifiers.records import Attempt, Grade, Rollout
from tests.helpers import open_home


def graded(home, name, verdict, length, cost):
    trajectory = home.blobs.put_json({"prompt": [1], "tokens": [7] * length, "logprobs": [-1.0] * length})
    attempt = Attempt(checkpoint="c", effort="high", hint="line", cost=cost, trajectory=trajectory)
    rollout = Rollout(id=name, task="t", patch="", origin="model", author="c", statement_version=1, group="g")
    grade = Grade(id=name, task="t", rollout=name, version=2, verdict=verdict)
    return GradedRollout(rollout, attempt, grade, solved=verdict == "pass")


def test_an_error_leaves_its_group_and_a_failure_still_pays(tmp_path):
    home = open_home(tmp_path, training={"lambdas": {"high": 10}})
    group = [graded(home, "a", "pass", 1, 0.01), graded(home, "b", "error", 50, 0), graded(home, "c", "fail", 3, 0.03)]
    batch = policy_batch(home, "next", 1, [group, [graded(home, "d", "error", 1, 0)]])
    assert [(note["rollout"], note["reward"]) for note in batch["notes"]] == [("a", 0.9), ("c", -0.3)]
    (trained,) = batch["groups"]
    assert [sample["advantage"] for sample in trained["samples"]] == pytest.approx([0.9, -0.3])
