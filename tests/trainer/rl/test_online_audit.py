"""A training rollout that the verifier wrongly pays for takes its task out of the curriculum until it is hardened."""

import pytest

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.curriculum import Curriculum
from swe_flywheel.trainer.rl.online_audit import OnlineAudit
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench

pytestmark = pytest.mark.slow


def test_a_false_positive_holds_its_task_back_until_it_is_hardened(home):
    bench, cases = Bench(home), active_cases(home.store, "default")
    task, audit = bench.task.id, OnlineAudit(home, on_threads, cases)
    for edit, held in ((RIGHT, set()), (TESTED_INPUTS_ONLY, {task})):
        audit.audit([Reward.model_construct(rollout=bench.submit(edit)["rollout"], task=task, success=1)])
        audit.release_repaired()
        assert audit.held == held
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
