"""What the coordinator does between sampling a step and handing it to the job."""

import threading
from unittest.mock import MagicMock

import pytest

from swe_flywheel.trainer.job_folder import JobFolder, JobSpec
from swe_flywheel.trainer.rl import grading, loop
from tests.helpers import open_home, until


@pytest.mark.parametrize(("every", "step", "looks_back_at"), [(1, 3, []), (3, 3, [2, 1]), (3, 4, None), (0, 3, None)])
def test_the_batch_is_made_of_the_examined_groups(tmp_path, monkeypatch, every, step, looks_back_at):
    folder, audit = MagicMock(), MagicMock()
    audit.examine.side_effect = lambda groups, paid: (groups, list(paid))
    monkeypatch.setattr(loop, "read_rewards", lambda folder, step: [step])
    monkeypatch.setattr(loop, "policy_batch", lambda home, checkpoint, step, groups, lambdas: groups)
    home = open_home(tmp_path, training={"audit_every": every})
    loop._Coordinator(home, None, None, folder, audit, None, "seed")._settle(step, lambda: "sampled", None)
    folder.write_batch.assert_called_once_with(step, "sampled" if looks_back_at is None else ("sampled", looks_back_at))


def written_batches(tmp_path, monkeypatch, staleness, grade):
    """Go through three steps. Return what happens on the coordinator's own thread."""
    events, policy, curriculum, folder = [], MagicMock(), MagicMock(), JobFolder(tmp_path / "job")
    folder.write_spec(JobSpec("policy", "m", None, 3, 0.1, 4, 1, 2, 0, max_staleness=staleness))

    def sample(fanout, requests, title):
        events.append(f"sample {title[-1]}")
        return lambda: grade(int(title[-1]), events)

    policy.sample, policy.read_metrics = sample, dict
    curriculum.update = lambda step: step and events.append(f"learn {step}")
    monkeypatch.setattr(loop, "read_rewards", lambda folder, step: folder.batch(step) and step)
    monkeypatch.setattr(loop, "policy_batch", lambda *_: {"groups": []})
    home = open_home(tmp_path / "home", training={"audit_every": 0})
    coordinator = loop._Coordinator(home, None, policy, folder, MagicMock(), MagicMock(kind="base"), "seed")
    for step in coordinator._write_batches(curriculum, None):
        assert folder.batch(step)
        events.append(f"wait {step}")
    return ", ".join(events)


def test_with_no_staleness_each_step_follows_the_one_before(tmp_path, monkeypatch):
    events = written_batches(tmp_path, monkeypatch, 0, lambda step, events: [])
    assert events == ", ".join(f"sample {step}, learn {step}, wait {step}" for step in (1, 2, 3))


def test_with_a_staleness_sampling_does_not_wait_for_grades(tmp_path, monkeypatch):
    def grade(step, events):
        until(lambda: step == 3 or f"sample {step + 1}" in events, 20)

    events = written_batches(tmp_path, monkeypatch, 1, grade)
    assert events == "sample 1, sample 2, learn 1, wait 1, sample 3, learn 2, wait 2, learn 3, wait 3"


def test_a_failure_in_the_background_stops_the_loop(tmp_path, monkeypatch):
    with pytest.raises(ZeroDivisionError):
        written_batches(tmp_path, monkeypatch, 1, lambda step, events: 1 / 0)


def test_groups_are_graded_as_they_come_and_each_rollout_once(monkeypatch):
    calls, may_end = [], threading.Event()

    def grade_rollouts(home, fanout, cases, rollouts, quick):
        calls.append([rollout.id for rollout in rollouts])
        assert may_end.wait(20)
        return [MagicMock(rollout=rollout.id) for rollout in rollouts]

    monkeypatch.setattr(grading, "grade_rollouts", grade_rollouts)
    for name in ("is_success", "forfeits"):
        monkeypatch.setattr(grading, name, MagicMock())
    first, second, _ = groups = [[MagicMock(id=name)] for name in ("first", "second", "stored")]
    early = grading.Grading(None, None, [])
    early.begin(first)
    early.begin(second)
    until(lambda: calls, 20)
    may_end.set()
    assert [graded.grade.rollout for (graded,) in early.finish(groups)] == ["first", "second", "stored"]
    assert calls == [["first"], ["second", "stored"]]
