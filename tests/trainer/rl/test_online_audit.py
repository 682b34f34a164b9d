"""A training rollout that the verifier wrongly pays for takes its task out of the curriculum until it is hardened."""

import pytest

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.curriculum import Curriculum
from swe_flywheel.trainer.rl.online_audit import OnlineAudit
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench


def test_a_false_positive_holds_its_task_back_until_it_is_hardened(home):
    bench, cases = Bench(home), active_cases(home.store, "default")
    task, watch = bench.task.id, OnlineAudit(home, on_threads, cases)
    for edit, held in ((RIGHT, set()), (TESTED_INPUTS_ONLY, {task})):
        watch.audit([Reward.model_construct(rollout=bench.submit(edit)["rollout"], task=task, success=1)])
        watch.release_repaired()
        assert watch.held == held
    chosen = Curriculum(dict.fromkeys(watch.cases, (0, 0)), 8, "seed").choose(1, 50, watch.held)
    assert {name for name, _ in chosen} == watch.cases.keys() - {task}
    frozen = OnlineAudit(home, on_threads, cases, frozen=True)
    assert watch.tasks_to_skip([*watch.cases, "quarantined"]) == {task, "quarantined"}
    with pytest.raises(FlywheelError, match="run `flywheel harden`"):
        watch.tasks_to_skip([task])
    bench.harden()
    watch.release_repaired()
    frozen.release_repaired()
    assert (watch.held, watch.cases[task].verifier.version) == (set(), 2)
    assert (frozen.held, frozen.cases[task].verifier.version) == ({task}, 1)
