"""What the coordinator does between sampling a step and handing it to the job."""

import threading
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.settings.training import EFFORTS
from swe_flywheel.trainer.job_folder import JobFolder, JobSpec
from swe_flywheel.trainer.rl import grading, loop
from swe_flywheel.trainer.rl.lambda_calibration import calibrate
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


def coordinated(tmp_path, monkeypatch, staleness, grade=lambda step, events: [], kl=0.0, stored=0):
    """Go through three steps with a job that takes no time. Return what happens on the coordinator's own thread."""
    events, policy, folder = [], MagicMock(), JobFolder(tmp_path / "job")
    folder.write_spec(JobSpec("policy", "m", None, 3, 0.1, 4, 1, 2, 0, max_staleness=staleness))
    for step in range(1, stored + 1):
        folder.write_batch(step, {"groups": []})

    def sample(fanout, requests, title):
        events.append(f"sample {title[-1]} from {policy.use_weights.call_args.args[0][-1]}")
        return lambda: grade(int(title[-1]), events)

    def wait_for_step(step):
        assert folder.batch(step)
        events.append(f"wait {step}")

    learned = [0]
    curriculum = MagicMock(update=learned.append)
    curriculum.choose = lambda step, *_: events.append(f"choose {step} after {learned[-1]}") or []
    policy.sample, policy.read_metrics, policy.sampler = sample, dict, MagicMock(encode_reply=lambda text: [])
    stand_ins = {
        "running_job": lambda *_: nullcontext(MagicMock(wait_for_step=wait_for_step)),
        "step_reporter": lambda *_: nullcontext(lambda step: {"kl": kl, "staleness": staleness}),
        "draw_trial": lambda *_: {},
        "rest_open_sampler": lambda: events.append("rest"),
        "measure_lambdas": lambda *_: calibrate([], dict.fromkeys(EFFORTS, 0)),
        "Curriculum": lambda *_: curriculum,
        "read_rewards": lambda folder, step: folder.batch(step) and step,
        "policy_batch": lambda *_: {"groups": []},
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(loop, name, stand_in)
    home = open_home(tmp_path / "home", training={"audit_every": 0})
    loop._Coordinator(home, None, policy, folder, MagicMock(cases={}), MagicMock(kind="base", id="0"), "s").run(None)
    return ", ".join(events)


def test_with_no_staleness_each_step_follows_the_one_before_and_the_sampler_rests_between(tmp_path, monkeypatch):
    assert coordinated(tmp_path, monkeypatch, 0) == (
        "rest, choose 1 after 0, sample 1 from 0, rest, choose 2 after 1, wait 1, sample 2 from 1, rest, "
        "choose 3 after 2, wait 2, sample 3 from 2, rest, wait 3"
    )


@pytest.mark.parametrize(
    ("staleness", "stored", "ending"),
    [
        (1, 0, "choose 3 after 1, wait 1, sample 3 from 1, rest, wait 2, wait 3"),
        (1, 2, "choose 3 after 1, wait 1, sample 3 from 1, rest, wait 2, wait 3"),
        (2, 0, "choose 3 after 1, sample 3 from 0, rest, wait 1, wait 2, wait 3"),
    ],
)
def test_with_a_staleness_sampling_does_not_wait_for_grades(tmp_path, monkeypatch, staleness, stored, ending):
    def grade(step, events):
        until(lambda: step == 3 or any(event.startswith(f"sample {step + 1}") for event in events), 20)

    events = coordinated(tmp_path, monkeypatch, staleness, grade, stored=stored)
    assert events.endswith(ending) and events.count("sample") == 3 - stored


def test_a_step_that_the_sampler_did_not_follow_stops_the_job(tmp_path, monkeypatch):
    with pytest.raises(FlywheelError, match="stopped following"):
        coordinated(tmp_path, monkeypatch, 0, kl=0.06)


def test_a_failure_in_the_background_stops_the_loop(tmp_path, monkeypatch):
    with pytest.raises(ZeroDivisionError):
        coordinated(tmp_path, monkeypatch, 1, lambda step, events: 1 / 0)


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
