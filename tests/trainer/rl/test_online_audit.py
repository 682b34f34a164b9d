"""A training rollout that passes and is proved wrong: it is not paid, and its task waits until it is hardened."""

import pickle

import pytest

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.rl.batches import policy_batch
from swe_flywheel.trainer.rl.curriculum import Curriculum
from swe_flywheel.trainer.rl.grading import GradedRollout
from swe_flywheel.trainer.rl.online_audit import OnlineAudit
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.records import Attempt, Grade, Rollout
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench

pytestmark = pytest.mark.slow


def as_graded(bench, edit):
    """Submit the edit, and return it as a rollout that training has graded."""
    store, name = bench.home.store, bench.submit(edit)["rollout"]
    trajectory = bench.home.blobs.put_json({"prompt": [1], "tokens": [7], "logprobs": [-1.0]})
    attempt = Attempt(checkpoint="c", effort="high", hint="line", cost=0, trajectory=trajectory)
    (grade,) = store.find(Grade, rollout=name)
    return GradedRollout(store.require(Rollout, name), attempt, grade, solved=grade.verdict == "pass")


def on_workers(home, work, shards):
    """Run shards as a cluster does: they, the function and the results are all pickled."""
    work, shards = pickle.loads(pickle.dumps((work, shards)))
    return (pickle.loads(pickle.dumps(work(home, shard))) for shard in shards)


def test_a_false_positive_is_not_paid_and_holds_its_task_back_until_it_is_hardened(home):
    bench, cases = Bench(home), active_cases(home.store, "default")
    task, audit = bench.task.id, OnlineAudit(home, on_workers, cases)
    right, wrong, empty = (as_graded(bench, edit) for edit in (RIGHT, TESTED_INPUTS_ONLY, {}))
    assert audit.examine([[right, empty]]) == [[right, empty]] and audit.held == set()
    groups = audit.examine([[right, wrong, empty]])
    notes = policy_batch(home, "next", 1, groups)["notes"]
    assert [(note["success"], note["proved_wrong"]) for note in notes] == [(1, False), (0, True), (0, False)]
    assert notes[1]["advantage"] == notes[2]["advantage"] < 0
    audit.release_repaired()
    assert audit.held == {task}
    chosen = Curriculum(dict.fromkeys(audit.cases, (0, 0)), 8, "seed").choose(1, 50, audit.held)
    assert {name for name, _ in chosen} == audit.cases.keys() - {task}
    frozen = OnlineAudit(home, on_threads, cases, frozen=True)
    assert audit.tasks_to_skip([*audit.cases, "quarantined"]) == {task, "quarantined"}
    with pytest.raises(FlywheelError, match="run `flywheel harden`"):
        audit.tasks_to_skip([task])
    bench.harden()
    audit.release_repaired()
    frozen.release_repaired()
    assert (audit.held, audit.cases[task].verifier.version) == (set(), 2)
    assert (frozen.held, frozen.cases[task].verifier.version) == ({task}, 1)
    assert bench.history.labels[wrong.rollout.id].witness.call in [
        check.call for check in bench.case.sealed_checks(home)
    ]
